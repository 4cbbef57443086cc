"""A worksheet directory's record and variant files, merged with those of an earlier run."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from chalknet.errors import ChalknetError, error_context
from chalknet.exercises.generation import serialization
from chalknet.exercises.generation.serialization import JsonObject
from chalknet.exercises.generation.variants import Variant, VariantGenerator
from chalknet.io.network_reader import read_toml_or_json
from chalknet.io.network_writer import serialize_network

RECORD_PATH = Path("keys", "worksheet.json")


class RecordUpdate(NamedTuple):
    files: dict[Path, bytes]
    #: Whether the files replace another exercise or other variants.
    is_replacement: bool
    #: The students that were already recorded for the same exercise. They stay in the record.
    existing_ids: list[str]


def build_record_update(
    generator: VariantGenerator, variants: Sequence[Variant], directory: Path, force: bool
) -> RecordUpdate:
    """Without `force`, raise if the update would make earlier sheets impossible to mark."""
    exercise, record_path = generator.exercise, directory / RECORD_PATH
    network = json.loads(serialize_network(exercise.model, ".json"))
    # The round trip turns tuples into lists, as they are in the previous record.
    header = json.loads(json.dumps(serialization.serialize_header(generator, network)))
    previous = _read_previous_record(record_path, force)
    previous_header = _remove_titles({key: previous[key] for key in header if key in previous})
    is_same_exercise = previous_header == _remove_titles(header)
    existing = previous.get("students", {}) if is_same_exercise else {}
    students = dict(existing)
    files = {}
    conflicts = []
    for variant in variants:
        student_id = variant.student.id
        path = directory / "variants" / f"{serialization.to_safe_file_stem(student_id)}.json"
        model = serialization.build_variant_model(exercise, variant)
        files[path] = serialize_network(model, ".json").encode()
        students[student_id] = entry = serialization.serialize_variant(variant)
        has_changed = existing.get(student_id, entry) | {"name": entry["name"]} != entry
        if has_changed or (path.is_file() and not _has_same_network(path, files[path])):
            conflicts.append(path)
    if previous and not is_same_exercise:
        conflicts.append(record_path)
    if conflicts and not force:
        raise ChalknetError(
            f"{conflicts[0]}: holds another variant or exercise, whose sheets could no longer be "
            "marked. Choose another directory, or add --force."
        )
    files[record_path] = _format_record(header, students).encode()
    return RecordUpdate(files, bool(conflicts), list(existing))


def _format_record(header: JsonObject, students: JsonObject) -> str:
    """Return JSON with one line per key of `header` and per student."""

    def format_member(key: str, value: object) -> str:
        return json.dumps({key: value}, ensure_ascii=False)[1:-1]

    header_lines = (f" {format_member(*item)}," for item in header.items())
    student_lines = ",\n".join(f"  {format_member(*item)}" for item in students.items())
    return "\n".join(["{", *header_lines, ' "students": {', student_lines, " }", "}\n"])


def _remove_titles(table: JsonObject) -> JsonObject:
    """A corrected title or description doesn't make another exercise."""
    return {
        key: _remove_titles(value) if key == "network" else value
        for key, value in table.items()
        if key not in ("title", "description")
    }


def _has_same_network(path: Path, content: bytes) -> bool:
    try:
        return _remove_titles(json.loads(path.read_bytes())) == _remove_titles(json.loads(content))
    except (ValueError, AttributeError, OSError):
        return False


def _read_previous_record(path: Path, force: bool) -> JsonObject:
    """Return {} if there is no record, or with `force` if it can't be read."""
    if not path.exists():
        return {}
    try:
        with error_context(path):
            record: JsonObject = read_toml_or_json(path)
            serialization.validate_format_version(record)
    except ChalknetError:
        if force:
            return {}
        raise
    return record if record.keys() != {"format"} else {}
