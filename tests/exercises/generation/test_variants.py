"""The constraints, checked by a NumPy solver that shares no code with the generator."""

import numpy as np
import pytest
from support.simulated_student import DERIVATIVES, FUNCTIONS, solve_exercise

import chalknet
from chalknet.exercises.generation.exercise import Exercise, ExerciseSettings
from chalknet.exercises.generation.serialization import build_variant_model
from chalknet.exercises.generation.variants import (
    Student,
    VariantGenerator,
    find_duplicate_variants,
)
from chalknet.typesetting.notations.notation import NOTATION_PRESETS


def create_generator(shape, activation, notation="ng", **settings):
    model = chalknet.load(shape, activation=activation).model
    return VariantGenerator(
        Exercise(model, ExerciseSettings(**settings), NOTATION_PRESETS[notation])
    )


def create_students(count):
    return [Student(f"s{number}") for number in range(count)]


FORWARD = [("no-bias", 1), ("no-bias", 2), ("no-bias", "all"), ("no-activation", 1), ("z-for-a", 2)]
BACKWARD = [("no-slope", 1), ("wrong-sign", 2), ("early-update", 2), ("uphill", 1), ("no-rate", 2)]
SQUARE = [("transposed", 1), ("transposed", 2), ("transposed", "all"), ("transposed-back", 2)]
BATCH = [("no-mean", 1), ("mean-twice", 2), ("bias-by-example", 1), ("softmax-axis", 2)]


@pytest.mark.parametrize(
    ("shape", "activation", "questions", "mistakes"),
    [
        ("3-4-2", "sigmoid", "forward,update", [*FORWARD, *BACKWARD, ("a-for-z", 1)]),
        ("2-2-1", "relu", "forward,update", [*FORWARD, *BACKWARD, ("transposed", 1)]),
        ("3-3-3", "relu,identity", "forward,update", [*FORWARD, *BACKWARD, *SQUARE]),
        ("2-2-2", "tanh,softmax", "batch,update", [*FORWARD, *BACKWARD, *SQUARE, *BATCH]),
    ],
)
def test_no_variant_breaks_a_constraint(shape, activation, questions, mistakes):
    generator = create_generator(shape, activation, questions=questions)
    variants = generator.generate_variants(create_students(80), seed=7)
    last_digit = 10.0**-generator.digits
    assert find_duplicate_variants(variants) == []
    for variant in variants:
        model = build_variant_model(generator.exercise, variant)
        layers = [(k.weights.floats, k.bias.floats, k.activation.name) for k in model.layers]
        x, y = (np.array([getattr(e, key).floats for e in model.examples]) for key in "xy")
        sampled = np.concatenate([a.ravel() for W, b, _ in layers for a in (W, b)] + [x.ravel()])
        assert {*abs(sampled)} <= {0.5, 1, 2, 3}
        right = solve_exercise(layers, x, y, model.learning_rate)
        for n, (W, _, g) in enumerate(layers, 1):
            z = right[f"z{n}"]
            assert abs(z).min() > 0.0999 and abs(z).max() <= 20
            if g == "relu":
                assert ((z > 0).sum(1) == (len(W) + 1) // 2).all()
            elif g == "softmax":
                assert right[f"a{n}"].min() > 0.0199
            else:
                assert np.min(DERIVATIVES[g](z, FUNCTIONS[g](z))) > 0.0399
            assert 5 * last_digit < abs(right[f"dw{n}"]).max() <= 200
        for mistake in mistakes:
            wrong = solve_exercise(layers, x, y, model.learning_rate, mistake, generator.digits)
            results = [["new_w1", "new_b1", "new_w2", "new_b2"]]
            if mistake in FORWARD or mistake[0] in ("transposed", "softmax-axis"):
                results.append(["a2"])
            for names in results:
                assert max(abs(wrong[n] - right[n]).max() for n in names) > last_digit, (
                    mistake,
                    variant,
                )


def test_a_variant_depends_on_seed_exercise_and_id_alone():
    generators = {
        notation: create_generator("2-2", "relu", notation, questions="all")
        for notation in ("ng", "theta")
    }

    def generate_values(students, seed=0, notation="ng"):
        generator = generators[notation]
        return {
            v.student.id: (v.sampled_values, v.question_instances["blanks"])
            for v in generator.generate_variants(students, seed)
        }

    few, many = generate_values(create_students(3)), generate_values(create_students(40)[::-1])
    assert few == {student: many[student] for student in few}
    assert few == generate_values(create_students(3), notation="theta")
    assert generate_values([Student("s1", "Another name")])["s1"] == few["s1"]
    assert all(
        other != few[student] for student, other in generate_values(create_students(3), 1).items()
    )


def test_the_estimated_variant_count_is_near_the_true_one():
    # A weight, a bias and an input from six numbers each, less the 20 sums that cancel.
    assert create_generator("1-1", "identity").estimated_variant_count == pytest.approx(
        6**3 - 20, rel=0.1
    )


def test_decimals_are_added_until_mistakes_show():
    model = chalknet.load("2-2-1").model
    exercise = Exercise(model, ExerciseSettings(backward=True), NOTATION_PRESETS["ng"])
    assert VariantGenerator(exercise, 2).digits > 2
    assert VariantGenerator(exercise, 6).digits == 6
