"""Exports a Hugging Face language model and a tokenised text for train_exported.

The folder also gets the config and the tokenizer, so that after training into it,
`from_pretrained` reads it as it is.
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer


def as_inputs(rows: torch.Tensor) -> dict[str, torch.Tensor]:
    # Export would take one tensor under two names for one input.
    return {"input_ids": rows.clone(), "labels": rows.clone()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the hub, or a folder")
    parser.add_argument("text", type=Path, help="a UTF-8 file; its last tenth is for evaluation")
    parser.add_argument("--out", type=Path, default=Path("out"))
    parser.add_argument("--length", type=int, default=128, help="tokens in a sample")
    parser.add_argument("--lora", type=int, metavar="RANK", help="train only a LoRA adapter")
    options = parser.parse_args()
    if options.length < 2:
        parser.error("--length must be at least 2")

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(options.text.read_text("utf-8-sig"), verbose=False)["input_ids"]
    samples = len(tokens) // options.length
    if samples < 3:
        parser.error(f"the text has only {len(tokens)} tokens; give more, or a lower --length")
    rows = torch.tensor(tokens[: samples * options.length]).view(samples, -1)
    held_out = max(1, samples // 10)

    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    options.out.mkdir(parents=True, exist_ok=True)
    tokenizer.save_pretrained(options.out)
    if options.lora is None:
        model.config.save_pretrained(options.out)
        model.generation_config.save_pretrained(options.out)
    else:
        import peft

        torch.manual_seed(0)  # the adapter starts at random
        config = peft.LoraConfig(r=options.lora, lora_alpha=2 * options.lora, task_type="CAUSAL_LM")
        model = peft.get_peft_model(model, config)
        model.peft_config["default"].save_pretrained(options.out)

    model.train()  # from_pretrained leaves it in eval mode, which has no dropout
    example = as_inputs(rows[:2])
    shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for tensor in example.values():
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}  # the batch's size differs by rank
    program = torch.export.export(model, (), example | {"use_cache": False}, dynamic_shapes=shapes)
    torch.export.save(program, options.out / "model.pt2")
    save_file(as_inputs(rows[:-held_out]), options.out / "train.safetensors")
    save_file(as_inputs(rows[-held_out:]), options.out / "eval.safetensors")
    print(f"Wrote model.pt2, train.safetensors and eval.safetensors in {options.out}")


if __name__ == "__main__":
    main()
