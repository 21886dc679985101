"""Writes small models as transformers and PEFT publish them, or reads back what xlaunch saved."""

import json
import sys
from pathlib import Path

import peft
import torch
import transformers
from safetensors.torch import load_file, load_model, save_file

torch.manual_seed(0)
CONFIG = transformers.GPT2Config(vocab_size=50, n_positions=8, n_embd=8, n_layer=2, n_head=2)
LORA = peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True, init_lora_weights=False)


def describe(model):
    """The lines from which tests/runtime/weights.cpp builds the same tensors."""
    first_names, lines = {}, []
    for name, tensor in model.named_parameters(remove_duplicate=False):
        if (first := first_names.setdefault(tensor, name)) != name:
            lines.append(f"tie {name} {first}")
        else:
            kind = "trained" if tensor.requires_grad else "frozen"
            lines.append(" ".join([kind, name, *map(str, tensor.shape)]))
    return lines


def require_same(ours, theirs):
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


def fresh():
    return transformers.GPT2LMHeadModel(CONFIG)


model = fresh()
model.save_pretrained("sharded", max_shard_size=2000)
model.transformer.save_pretrained("body")
torch.save(model.state_dict(), "pickled.bin")
torch.save(model.state_dict(), "legacy.pt", _use_new_zipfile_serialization=False)
narrow = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2, "u16": torch.uint16}
save_file({name: torch.arange(3).to(dtype) for name, dtype in narrow.items()}, "narrow")
adapted = peft.get_peft_model(transformers.GPT2LMHeadModel.from_pretrained("sharded"), LORA)
adapted.save_pretrained("adapter")
save_file({k: v.clone() for k, v in adapted.state_dict().items()}, "adapted")
Path("adapter/adapter_model.safetensors").rename("peft.safetensors")
print(json.dumps({"model": describe(model), "adapted": describe(adapted)}), flush=True)

folders = sys.stdin.readline().split()  # once xlaunch has saved
for folder in folders:
    CONFIG.save_pretrained(folder)
    loaded, report = transformers.GPT2LMHeadModel.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    require_same(loaded, model)
load_model(loaded := fresh(), "single/model.safetensors")
require_same(loaded, model)
(loaded := fresh()).load_state_dict(load_file("exported/model.safetensors"))
require_same(loaded, model)
base = transformers.GPT2LMHeadModel.from_pretrained("sharded")
require_same(peft.PeftModel.from_pretrained(base, "adapter"), adapted)
