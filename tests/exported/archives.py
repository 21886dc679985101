"""Changing archives, with Python's zipfile."""

import copy
import json
import zipfile

GRAPH = "models/model.json"
WEIGHTS = "data/weights/model_weights_config.json"


def read(file="model.pt2"):
    with zipfile.ZipFile(file) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def write(file, records, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in records.items():
            archive.writestr(f"model/{name}", data)
    return file


def edited(file, record, change):
    """A copy of model.pt2 in which `change` has had a JSON record."""
    records = read()
    value = json.loads(records[record])
    change(value)
    return write(file, records | {record: json.dumps(value)})


def places(value):
    """Each list or dictionary within, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value if isinstance(value, dict) else range(len(value))):
            yield value, key
            yield from places(value[key])


ODD = [None, True, -1, 0, 1, 7, 2**31, 2**62, -(2**63), 1.5, "", ".", "(" * 300, [], {}, [[]]]


def mutate_json(text, random):
    value = json.loads(text)
    for _ in range(random.choice([1, 1, 2, 4])):
        found = list(places(value))
        if not found:
            break
        holder, key = random.choice(found)
        alike = [other[name] for other, name in found if name == key]
        choice = random.random()
        if choice < 0.15:
            del holder[key]
        elif choice < 0.4:
            holder[key] = copy.deepcopy(random.choice(ODD))
        elif choice < 0.6 and isinstance(holder[key], str):
            holder[key] = mutate_bytes(holder[key].encode(), random).decode(errors="replace")
        else:
            holder[key] = copy.deepcopy(random.choice(alike))
    return json.dumps(value)


def mutate_bytes(data, random, start=0):
    data = bytearray(data)
    at = random.randint(start, len(data))
    other = random.randint(0, len(data))
    new = [b"", b"\xff" * 4, bytes(4), random.randbytes(1), data[other : other + 9]]
    new = random.choice(new)
    data[at : at + random.choice([len(new), len(new), 1, 30])] = new
    return bytes(data)
