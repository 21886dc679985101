# MLflow's server and client, and W&B with the TensorBoard that its import needs.
# The package mlflow would add Arrow, SciPy and scikit-learn, which tracking does not use.
name: xlaunch-trackers
channels:
  - conda-forge
dependencies:
  - python=3.12
  - mlflow-ui=3.10
  - alembic
  - cryptography
  - flask-cors
  - graphene
  - huey
  - pandas<3
  - wandb=0.25
  - tensorboard=2
  - curl
