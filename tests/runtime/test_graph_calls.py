"""Several inputs, outputs and targets in Python, against PyTorch."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from support.graph_cases import ACTOR_CRITIC, GRAPH_CASES, to_tuple

from chalknet import Add, ChalknetError, Dense, Embedding, EquationLayer, Example, Network

each_case = pytest.mark.parametrize("case", GRAPH_CASES.values(), ids=GRAPH_CASES)
NET, (STATE, ACTION) = ACTOR_CRITIC.network, ACTOR_CRITIC.inputs


def assert_outputs_close(actual, expected, tolerance=1e-12):
    for array, reference in zip(to_tuple(actual), expected, strict=True):
        assert np.shape(array) == np.shape(reference)
        assert_allclose(array, reference, atol=tolerance)


@each_case
def test_outputs_gradients_and_a_training_step_match_pytorch(case):
    net = case.network
    outputs, loss, gradients = case.compute_reference()
    assert_outputs_close(net(*case.inputs), outputs)
    assert_outputs_close(net(*(x[1] for x in case.inputs)), [output[1] for output in outputs])
    assert_outputs_close(net.trace(case.x).output, outputs)
    trained = net.train(case.x, case.y, steps=1, learning_rate=0.5).network
    for result in (net.gradients(case.x, case.y), net.with_examples(case.x, case.y).gradients()):
        assert result.loss == pytest.approx(loss)
        assert result.gradients.keys() == gradients.keys()
        for name, gradient in gradients.items():
            assert_allclose(result.gradients[name], gradient, atol=1e-12)
            assert_allclose(trained.parameters[name], net.parameters[name] - 0.5 * gradient)


@each_case
def test_the_check_passes(case):
    assert case.network.with_examples(case.x, case.y).check(backward=True)


@pytest.mark.parametrize(
    "net",
    [
        Network(
            {"source": 3, "prefix": 3},
            [
                Embedding(4, 2, name="first", inputs="source"),
                Embedding(3, 2, name="second", inputs="prefix"),
                Add(inputs=["first", "second"]),
            ],
            examples=[Example({"source": [3, 0, 3], "prefix": [2, 1, 1]}, np.ones((3, 2)))],
        ),
        Network(1, [Dense(1, name=f"h{n}") for n in range(9)], output_layers=["h4", "h8"]),
        Network({"t": []}, [EquationLayer("a[i] = w[i] * t", {"w": [1, 2]}), Dense(1)]),
    ],
    ids=["two vocabularies", "an output inside a deep chain", "a vector from a scalar"],
)
def test_the_check_passes_on_unusual_graphs(net):
    assert net.initialized(0).check(backward=True)


def test_inputs_are_taken_by_name_and_from_a_data_frame():
    expected = ACTOR_CRITIC.compute_reference()[0]
    columns = ["action_1", "action_2", "state_1", "state_2", "state_3"]
    frame = pd.DataFrame(np.hstack([ACTION, STATE]), columns=columns)
    for actual in (
        NET(action=ACTION, state=STATE),
        NET(STATE.tolist(), action=ACTION),
        NET({"action": ACTION, "state": STATE}),
        NET((STATE, ACTION)),
        NET(frame),
        NET(frame[["state_3", "state_1", "state_2"]], frame[["action_2", "action_1"]]),
        pickle.loads(pickle.dumps(NET.compiled))(STATE, action=ACTION),
    ):
        assert_outputs_close(actual, expected)


def test_targets_are_taken_by_name_as_classes_and_from_a_data_frame():
    reward = ACTOR_CRITIC.targets[1][:, 0]
    targets = {"value": reward, "policy": [0, 1, 1, 0]}
    for y in (targets, pd.DataFrame(targets)):
        loss = NET.gradients({"action": ACTION, "state": STATE}, y).loss
        assert loss == pytest.approx(ACTOR_CRITIC.compute_reference()[1])


def test_the_accuracy_section_counts_examples_and_lists_every_entry():
    text = NET.with_examples(ACTOR_CRITIC.x).notes("accuracy").latex()
    assert "the 4 examples" in text
    assert all(f"{value:g}" in text for value in (*abs(STATE[0]), *abs(ACTION[0])))


def test_notes_work_a_batch_whose_loss_has_a_scalar_for_each_example():
    case = GRAPH_CASES["one scalar target for two outputs"]
    notes = case.network.notes("training", input=case.x, target=case.y, backward=True)
    assert f"{case.compute_reference()[1]:.4f}" in notes.latex()


def test_a_large_batch_runs_in_blocks():
    expected = [np.tile(output, (20_000, 1)) for output in ACTOR_CRITIC.compute_reference()[0]]
    assert_outputs_close(NET(np.tile(STATE, (20_000, 1)), np.tile(ACTION, (20_000, 1))), expected)


def test_only_float32_inputs_give_float32():
    state, action = STATE.astype(np.float32), ACTION.astype(np.float32)
    assert [output.dtype for output in NET(state, action)] == [np.float32] * 2
    assert [output.dtype for output in NET(state, ACTION)] == [np.float64] * 2


def test_a_masked_entry_masks_every_output_of_its_example():
    action = np.ma.array(ACTION, mask=np.arange(8).reshape(4, 2) == 3)
    for actual, expected in zip(NET(STATE, action), NET(STATE, ACTION), strict=True):
        assert actual.mask.all(axis=1).tolist() == [False, True, False, False]
        assert_allclose(actual[[0, 2, 3]], expected[[0, 2, 3]])


def test_the_jacobian_is_nested_as_in_pytorch():
    parameters = ACTOR_CRITIC.create_torch_parameters()
    expected = torch.autograd.functional.jacobian(
        lambda *inputs: ACTOR_CRITIC.forward(parameters, *inputs),
        (torch.tensor(STATE[0]), torch.tensor(ACTION[0])),
    )
    for actual, blocks in zip(NET.jacobian((STATE[0], ACTION[0])), expected, strict=True):
        assert_outputs_close(actual, [block.numpy() for block in blocks])


def test_token_ids_have_no_jacobian():
    by_words, by_extra = GRAPH_CASES["token ids and a vector"].network.jacobian(([0, 1, 2], [1, 2]))
    assert by_words is None
    assert by_extra.tolist() == [[1, 0], [0, 1]]


def test_ties_and_fractions_are_exact_across_inputs():
    net = Network({"p": 1, "q": 1}, [Add(), Dense(1, "step", [[1]], [-0.3])])
    assert net([0.1], [0.2]).tolist() == [0]
    assert net.trace((["1/3"], [1]), exact=True).layers[0].a[0] == Fraction(4, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NET(STATE), r"takes 2 inputs \(state, action\), but found 1"),
        (lambda: NET(STATE, ACTION, ACTION), "but found 3"),
        (lambda: NET(ACTION, STATE), "state: the network takes 3 numbers"),
        (lambda: NET(STATE, ACTION[:3]), "4 examples, but action is a batch of 3"),
        (lambda: NET(STATE, ACTION[0]), "but action is one example"),
        (lambda: NET(STATE, acton=ACTION), "acton.*action"),
        (lambda: NET(state=STATE), "action is missing"),
        (lambda: NET(STATE, state=STATE), "by position and by name"),
        (lambda: NET.gradients((STATE, ACTION), [0, 1, 1, 0]), r"2 targets \(policy, value\)"),
        (lambda: NET.gradients((STATE, ACTION), ([0, 1], [1] * 4)), "policy: the targets need"),
        (lambda: GRAPH_CASES["no target"].network.gradients(STATE, STATE), "has no target"),
        (lambda: GRAPH_CASES["no target"].network(STATE, STATE), "takes 1 input, but found 2"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises(ChalknetError, match=message):
        call()


def test_diagnose_binds_inputs_and_outputs_by_name():
    def predict(action, state):
        policy, value = NET(state, action)
        return {"value": value, "policy": policy}

    assert NET.diagnose(predict)
    assert NET.diagnose(lambda first, second: NET(first, second))
    assert NET.diagnose(lambda state: NET(state, ACTION[0])[1], "value")
    diagnosis = NET.diagnose(lambda state, action: NET(state, -action))
    assert not diagnosis
    assert list(diagnosis.counterexample) == ["state", "action"]


@pytest.mark.parametrize("name", ["actor-critic", "one scalar target for two outputs", "no target"])
def test_diagnose_accepts_the_right_gradients(name):
    case = GRAPH_CASES[name]
    count = len(case.inputs)

    def compute_gradients(*data):
        sample = case._replace(inputs=data[:count], targets=data[count:])
        return sample.compute_reference()[2]

    assert case.network.diagnose(compute_gradients, "gradients", batch=True)
