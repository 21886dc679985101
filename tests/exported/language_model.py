"""Usage: language_model.py make FOLDER TEXT | check FOLDER ORIGINAL

Makes a small GPT-2 with a tokenizer; or loads a trained folder as the manual does, and prints its
loss on eval.safetensors and a continuation. It runs in the environment that has transformers.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file


def make(folder, text):
    torch.manual_seed(0)
    untrained = transformers.GPT2Tokenizer()
    tokenizer = untrained.train_new_from_iterator(
        [Path(text).read_text()], 300, show_progress=False
    )
    tokenizer.save_pretrained(folder)
    sizes = {"vocab_size": len(tokenizer), "n_embd": 16, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


def check(folder, original):
    data = load_file(Path(folder, "eval.safetensors"))
    stock = transformers.AutoModelForCausalLM.from_pretrained(original)
    found = {"before": stock(**data).loss.item()}
    if Path(folder, "adapter_config.json").exists():
        import peft

        model = peft.PeftModel.from_pretrained(stock, folder)
    else:
        model, notes = type(stock).from_pretrained(folder, output_loading_info=True)
        assert not any(notes.values()), notes
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = model.generate(**tokenizer("The Work", return_tensors="pt"), max_new_tokens=12)
    found |= {"after": model(**data).loss.item(), "text": tokenizer.decode(tokens[0])}
    print(json.dumps(found))


if __name__ == "__main__":
    with torch.no_grad():
        {"make": make, "check": check}[sys.argv[1]](*sys.argv[2:])
