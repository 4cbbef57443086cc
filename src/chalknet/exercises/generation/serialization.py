"""The worksheet record: what marking needs, as JSON data. Format 1 stays readable."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import numpy as np

from chalknet.errors import ChalknetError, quote_value
from chalknet.exercises.generation.circuit_exercise import CircuitExercise
from chalknet.exercises.generation.exercise import Exercise, ExerciseSettings
from chalknet.exercises.generation.questions import (
    Question,
    QuestionInstance,
    build_questions,
    list_column_names,
)
from chalknet.exercises.generation.random_keys import derive_key
from chalknet.exercises.generation.variants import Student, Variant, VariantGenerator
from chalknet.ir.tensors import Tensor
from chalknet.model.computational_graph import parse_values
from chalknet.model.data.examples import Example
from chalknet.model.data.named_values import join_values
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.typesetting.notations.notation import Notation

FORMAT_VERSION = 1
_WINDOWS_DEVICE_NAME = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")

JsonObject = dict[str, Any]


def to_safe_file_stem(student_id: str) -> str:
    """Return a file stem that is unique to `student_id`, and is no path, option or device name."""
    is_safe = re.fullmatch(r"[A-Za-z0-9]([\w.@+-]{0,62}[A-Za-z0-9])?", student_id, re.ASCII)
    if is_safe and not _WINDOWS_DEVICE_NAME.fullmatch(student_id):
        return student_id
    letters = unicodedata.normalize("NFKD", student_id).encode("ascii", "ignore").decode()
    words = "-".join(re.findall("[A-Za-z0-9]+", letters))[:40].strip("-")
    return f"{words or 'id'}-{derive_key(student_id) >> 24:010x}"


def build_variant_model(exercise: Exercise, variant: Variant) -> Model:
    """Return the variant's network, with an example per input, named after its calculation."""
    model = exercise.model

    def get_array(group: str, tensor: Tensor, example_number: int = 0) -> ExactArray | None:
        values = variant.sampled_values[group]
        names = exercise.list_example_entry_names(tensor, example_number)
        if names[0] not in values:
            return None
        return ExactArray(np.reshape([values[name] for name in names], tensor.shape))

    arrays = {tensor.id: get_array("network", tensor) for tensor in model.graph.bound_tensors}
    fixed_inputs = exercise.values if isinstance(exercise, CircuitExercise) else {}
    examples = []
    for name, number in exercise.example_slots:
        x = {key: get_array(name, t, number) for key, t in model.input_tensors_by_name.items()}
        y = {key: get_array(name, t, number) for key, t in model.targets_by_name.items()}
        targets = join_values(y, list(y.values())) if y and all(y.values()) else None
        inputs = join_values(x, list({**x, **fixed_inputs}.values()))
        examples.append(Example(inputs, targets, f"{name} {number}" if number else name))
    sampled = {tensor_id: array for tensor_id, array in arrays.items() if array}
    return model.with_values(sampled, examples=tuple(examples))


def serialize_header(generator: VariantGenerator, network: JsonObject) -> JsonObject:
    """Return what all students share. `network` is the exercise's network file, parsed."""
    header = {
        "format": FORMAT_VERSION,
        "network": network,
        "settings": asdict(generator.exercise.settings),
        "notation": asdict(generator.exercise.notation),
        "digits": generator.digits,
        "columns": list_column_names(generator.questions),
    }
    if isinstance(generator.exercise, CircuitExercise):
        to_text = np.frompyfunc(str, 1, 1)
        arrays = generator.exercise.values.items()
        header["values"] = {k: np.array(to_text(a.to_fractions())).tolist() for k, a in arrays}
    return header


def serialize_variant(variant: Variant) -> JsonObject:
    """Every value is stored, so that marking never depends on the sampler."""
    numbers = {
        group: {name: int(value) if value.is_integer() else value for name, value in values.items()}
        for group, values in variant.sampled_values.items()
    }
    instances = {
        name: {"cells": list(instance.entry_names), "line": instance.wrong_line_number}
        for name, instance in variant.question_instances.items()
        if name in ("neuron", "blanks", "wrong-line")
    }
    return {"name": variant.student.name, "numbers": numbers, "asked": instances}


def validate_format_version(record: object) -> None:
    version = record.get("format") if isinstance(record, dict) else None
    if version != FORMAT_VERSION:
        is_newer = isinstance(version, int) and version > FORMAT_VERSION
        fix = "Upgrade chalknet." if is_newer else "Write the worksheets again."
        raise ChalknetError(
            f"the format is {quote_value(version)}, but this chalknet reads format "
            f"{FORMAT_VERSION}. {fix}"
        )


def deserialize_exercise(record: JsonObject, model: Model) -> Exercise:
    notation = replace(Notation(), **record["notation"])
    settings = ExerciseSettings(**record["settings"])
    if model.is_computational_graph:
        return CircuitExercise(model, settings, notation, parse_values(record["values"]))
    return Exercise(model, settings, notation)


def deserialize_questions(record: JsonObject, exercise: Exercise) -> list[Question]:
    """Return the questions, with the column names that the students were given."""
    questions = build_questions(exercise)
    if len(record["columns"]) != len(list_column_names(questions)):
        raise ValueError("the record's columns don't match its questions")
    names = iter(record["columns"])
    return [
        question._replace(column_names=tuple(islice(names, len(question.column_names))))
        for question in questions
    ]


def deserialize_variant(
    student_id: str, record: JsonObject, questions: Sequence[Question]
) -> Variant:
    instances = {question.name: question.instances[0] for question in questions}
    for name, stored in record["asked"].items():
        instances[name] = QuestionInstance(tuple(stored["cells"]), stored["line"])
    sampled_values = {
        group: {name: float(value) for name, value in values.items()}
        for group, values in record["numbers"].items()
    }
    return Variant(Student(student_id, record["name"]), sampled_values, instances)
