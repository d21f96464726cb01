"""The Example scanner against reference protobuf, on legal encodings that no usual writer produces."""

import random
import struct

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from support import records
from support.records import field, varint

import tfrd

KEYS = {"i": 3, "a_rather_long_key_of_integers": 3, "a_rather_LONG_key_of_integers": 3, "f": 2, "bytes/é": 1, "": 3}


def sequence_example_class():
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def message(name, *fields, into=file.message_type):
        added = into.add(name=name)
        for number, (field_name, kind, is_repeated) in enumerate(fields, 1):
            typed = {"type": 11, "type_name": kind} if isinstance(kind, str) else {"type": kind}
            added.field.add(name=field_name, number=number, label=3 if is_repeated else 1, **typed)
        return added

    for name, kind in (("BytesList", 12), ("FloatList", 2), ("Int64List", 3)):
        message(name, ("value", kind, True))
    feature = message("Feature", ("b", ".BytesList", False), ("f", ".FloatList", False), ("i", ".Int64List", False))
    feature.oneof_decl.add(name="kind")
    for member in feature.field:
        member.oneof_index = 0
    message("FeatureList", ("feature", ".Feature", True))
    for name, value in (("Features", ".Feature"), ("FeatureLists", ".FeatureList")):
        outer = message(name, ("map", f".{name}.MapEntry", True))
        message("MapEntry", ("key", 9, False), ("value", value, False), into=outer.nested_type).options.map_entry = True
    message("SequenceExample", ("context", ".Features", False), ("lists", ".FeatureLists", False))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    class_of = getattr(message_factory, "GetMessageClass", None) or message_factory.MessageFactory(pool).GetPrototype
    return class_of(pool.FindMessageTypeByName("SequenceExample"))


class Scrambler:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.oddness = self.random.choice([0, 0.05, 0.3])

    def odd(self):
        return self.random.random() < self.oddness

    def unknown(self):
        choices = [varint(9 << 3) + varint(-1), field(12, b"\xff\xff"), b"\x4d1234", b"\x4912345678"]
        return self.random.choice(choices) if self.odd() else b""

    def field(self, number, content):
        if self.odd() and len(content) < 128:  # a length in more bytes than it needs
            return varint(number << 3 | 2) + bytes([len(content) | 128, 0]) + content
        return field(number, content)

    def run(self, kind):
        count = self.random.choice([0, 1, 1, 1, 2, 40])
        if kind == 1:
            return b"".join(self.field(1, self.random.randbytes(self.random.randrange(5))) for _ in range(count))
        numbers = [self.random.getrandbits(self.random.choice([3, 14, 50, 64])) for _ in range(count)]
        values = [varint(n) if kind == 3 else struct.pack("<f", n % 1000 / 8) for n in numbers]
        if self.odd():
            return b"".join((b"\x08" if kind == 3 else b"\x0d") + value for value in values)
        return self.field(1, b"".join(values))

    def feature(self, kind):
        if self.odd():
            return self.unknown()
        replaced = self.field(kind % 3 + 1, self.run(kind % 3 + 1)) if self.odd() else b""
        lists = (
            self.run(kind) + self.unknown() + (self.run(kind) if self.odd() else b"") for _ in range(1 + self.odd())
        )
        return replaced + b"".join(self.field(kind, content) + self.unknown() for content in lists)

    def entry(self, key, is_list):
        steps = range(self.random.randrange(3))
        value = b"".join(self.field(1, self.feature(KEYS[key])) for _ in steps) if is_list else self.feature(KEYS[key])
        parts = [self.field(1, key.encode()) if key or not self.odd() else b"", self.field(2, value)]
        return self.field(1, b"".join(parts[::-1] if self.odd() else parts)) + self.unknown()

    def record(self):
        maps = []
        for number in [1, 2] + [1, 2] * self.odd():
            keys = self.random.sample(list(KEYS), self.random.randrange(len(KEYS) + 1))
            maps.append(self.field(number, b"".join(self.entry(key, number == 2) for key in keys + keys * self.odd())))
        return self.unknown() + b"".join(maps[::-1] if self.odd() else maps)


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


@pytest.mark.parametrize("cpu", ["best", "plain"])
def test_odd_encodings_read_as_reference_protobuf_reads_them(serve, tmp_path, cpu):
    serve(env={"TFRD_CPU": cpu})
    payloads = [Scrambler(seed).record() for seed in range(1500)]
    parse = sequence_example_class().FromString
    features = {f"{key}{mark}": f'"{key}"{mark} | ragged' for key in KEYS for mark in ("", "[]")}
    (batch,) = tfrd.Loader(records.write(tmp_path / "a", payloads), features, batch_size=1500, shuffle=False)
    found = {name: ragged.tolist() for name, ragged in batch.items()}
    for seed, example in enumerate(map(parse, payloads)):
        for key in KEYS:
            assert found[key][seed] == values_of(example.context.map[key]), (seed, key)
            assert found[f"{key}[]"][seed] == list(map(values_of, example.lists.map[key].feature)), (seed, key)
