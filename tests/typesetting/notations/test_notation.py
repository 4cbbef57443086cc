"""Each notation's output, compared with formulas typed by hand from its conventions."""

import re

import pytest

import chalknet
from chalknet import ChalknetError, Dense, Network
from chalknet.typesetting.notations.notation import parse_notation


def read_lines(formulas):
    """Return the LaTeX lines without spaces, sizes, alignment marks, or braces around a letter."""
    text = re.sub(
        r"\\(?:begin|end)\{aligned\}|\\[bB]igg?[lr]|\\,|\\enspace|[ &]", "", formulas.latex()
    )
    return [re.sub(r"([_^])\{(\w|\\top)\}", r"\1\2", line) for line in text.strip().split("\\\\\n")]


NET = chalknet.load("2-3-2-2")

#: Layer 2: its first neuron, the layer equation, the batch, and the error term of layer 1.
TEXTBOOKS = {
    "ng": [
        r"z^{[2]}_1=w^{[2]}_{11}a^{[1]}_1+w^{[2]}_{12}a^{[1]}_2+w^{[2]}_{13}a^{[1]}_3+b^{[2]}_1",
        r"z^{[2]}=W^{[2]}a^{[1]}+b^{[2]}",
        r"Z^{[2]}=W^{[2]}A^{[1]}+b^{[2]}",
        r"dz^{[1]}=((W^{[2]})^\topdz^{[2]})\odot\sigma'(z^{[1]})",
    ],
    "theta": [
        r"z^{(3)}_1=\Theta^{(2)}_{10}a^{(2)}_0+\Theta^{(2)}_{11}a^{(2)}_1"
        r"+\Theta^{(2)}_{12}a^{(2)}_2+\Theta^{(2)}_{13}a^{(2)}_3",
        r"z^{(3)}=\Theta^{(2)}a^{(2)}",
        r"Z^{(3)}=\tilde{A}^{(2)}(\Theta^{(2)})^\top",
        r"\delta^{(2)}=((\Theta^{(2)}_{{:},1{:}})^\top\delta^{(3)})\odotg'(z^{(2)})",
    ],
    "nielsen": [
        r"z^3_1=w^3_{11}a^2_1+w^3_{12}a^2_2+w^3_{13}a^2_3+b^3_1",
        r"z^3=w^3a^2+b^3",
        r"Z^3=w^3A^2+b^3",
        r"\delta^2=((w^3)^\top\delta^3)\odot\sigma'(z^2)",
    ],
    "goodfellow": [
        r"a^{(2)}_1=W^{(2)}_{11}h^{(1)}_1+W^{(2)}_{21}h^{(1)}_2+W^{(2)}_{31}h^{(1)}_3+b^{(2)}_1",
        r"*a^{(2)}=(*W^{(2)})^\top*h^{(1)}+*b^{(2)}",
        r"*A^{(2)}=*H^{(1)}*W^{(2)}+(*b^{(2)})^\top",
        r"\nabla_{*a^{(1)}}L=(*W^{(2)}\nabla_{*a^{(2)}}L)\odot\sigma'(*a^{(1)})",
    ],
    "bishop": [
        r"a^{(2)}_1=w^{(2)}_{11}z^{(1)}_1+w^{(2)}_{12}z^{(1)}_2+w^{(2)}_{13}z^{(1)}_3+w^{(2)}_{10}",
        r"#a^{(2)}=#W^{(2)}#z^{(1)}+#w^{(2)}_0",
        r"#A^{(2)}=#Z^{(1)}(#W^{(2)})^\top+(#w^{(2)}_0)^\top",
        r"*\delta^{(1)}=((#W^{(2)})^\top*\delta^{(2)})\odoth'(#a^{(1)})",
    ],
    "d2l": [
        r"z^{(2)}_1=h^{(1)}_1w^{(2)}_{11}+h^{(1)}_2w^{(2)}_{21}+h^{(1)}_3w^{(2)}_{31}+b^{(2)}_1",
        r"#z^{(2)}=#h^{(1)}#W^{(2)}+#b^{(2)}",
        r"#Z^{(2)}=#H^{(1)}#W^{(2)}+#b^{(2)}",
        r"\frac{\partialL}{\partial#z^{(1)}}"
        r"=(\frac{\partialL}{\partial#z^{(2)}}(#W^{(2)})^\top)\odot\sigma'(#z^{(1)})",
    ],
    "pytorch": [
        r"y_{2,1}=h_{1,1}A_{2,11}+h_{1,2}A_{2,12}+h_{1,3}A_{2,13}+b_{2,1}",
        r"y_2=h_1A^\top_2+b_2",
        r"Y_2=H_1A^\top_2+b_2",
        r"\frac{\partialL}{\partialy_1}=(\frac{\partialL}{\partialy_2}A_2)\odot\sigma'(y_1)",
    ],
    "prince": [
        r"f_{1,1}=\beta_{1,1}+\Omega_{1,11}h_{1,1}+\Omega_{1,12}h_{1,2}+\Omega_{1,13}h_{1,3}",
        r"#f_1=*\beta_1+*\Omega_1#h_1",
        r"#F_1=*\beta_1+*\Omega_1#H_1",
        r"\frac{\partial\ell}{\partial#f_0}"
        r"=(*\Omega^\top_1\frac{\partial\ell}{\partial#f_1})\odot\mathrm{a}'[#f_0]",
    ],
}


def expand_font_marks(formula):
    """Expand *, which marks bold italic, and #, which marks bold upright."""
    formula = re.sub(r"\*(\\(?:delta|beta|Omega)|\w)", r"\\boldsymbol{\1}", formula)
    return re.sub(r"#(\w)", r"\\mathbf{\1}", formula)


@pytest.mark.parametrize("name", TEXTBOOKS)
def test_a_preset_prints_its_textbooks_formulas(name):
    layer = NET.forward().layer(2)
    first_line = 1 if name == "theta" else 0  # An absorbed bias starts with a₀ = 1.
    assert [
        read_lines(layer.neurons(notation=name))[first_line],
        read_lines(layer.matrices(notation=name))[first_line],
        read_lines(layer.batched().matrices(shapes=False, notation=name))[first_line],
        read_lines(NET.backward().layer(1).matrices(notation=name))[0],
    ] == list(map(expand_font_marks, TEXTBOOKS[name]))


@pytest.mark.parametrize(
    ("notation", "expected"),
    [
        ("ng", r"a^{[l]}_i=\sigma(\sum_{j=1}^{n^{[l-1]}}w^{[l]}_{ij}a^{[l-1]}_j+b^{[l]}_i)"),
        ("nielsen", r"a^l_j=\sigma(\sum_{k=1}^{n^{l-1}}w^l_{jk}a^{l-1}_k+b^l_j)"),
        ("theta", r"a^{(l+1)}_i=g(\sum_{j=0}^{n^{(l)}}\Theta^{(l)}_{ij}a^{(l)}_j)"),
    ],
)
def test_general_rule_follows_the_notation(notation, expected):
    assert read_lines(NET.forward().general(notation=notation)) == [expected]


def test_backward_rules_of_a_general_layer():
    general = NET.backward().layer("l")
    assert read_lines(general.matrices(notation="ng-delta"))[0] == (
        r"\delta^{[l]}=((W^{[l+1]})^\top\delta^{[l+1]})\odot\sigma'(z^{[l]})"
    )
    assert read_lines(general.batched().matrices(shapes=False))[1:] == [
        r"dW^{[l]}=\frac{1}{m}dZ^{[l]}(A^{[l-1]})^\top",
        r"db^{[l]}=\frac{1}{m}\sum_{i=1}^mdz^{[l](i)}",
    ]


@pytest.mark.parametrize(("last", "loss"), [("sigmoid", "binary_cross_entropy"), ("softmax", None)])
def test_a_matched_loss_gives_a_minus_y(last, loss):
    net = Network(3, [Dense(2, last)], loss=loss)
    assert (
        read_lines(net.backward().layer(1).matrices(notation="ng-delta"))[0]
        == r"\delta^{[1]}=a^{[1]}-y"
    )


def test_one_pytorch_layer_has_no_mark():
    assert (
        read_lines(chalknet.load("3-2").forward().matrices(notation="pytorch"))[0] == r"y=xA^\top+b"
    )


def test_dot_product_composition_and_closed_forms():
    net = chalknet.load("1-1-1-1", activation="tanh")
    assert (
        read_lines(NET.forward().layer(1).dot_products())[0]
        == r"z^{[1]}_i=(w^{[1]}_i)^\topx+b^{[1]}_i"
    )
    assert read_lines(net.forward().composition()) == [
        r"\mathrm{model}(x)=\mathrm{layer}_3(\mathrm{layer}_2(\mathrm{layer}_1(x)))"
    ]
    assert read_lines(net.forward().closed_form()) == [
        r"a^{[3]}_1=\mathrm{tanh}(w^{[3]}_{11}\mathrm{tanh}(w^{[2]}_{11}"
        r"\mathrm{tanh}(w^{[1]}_{11}x_1+b^{[1]}_1)+b^{[2]}_1)+b^{[3]}_1)"
    ]


def test_substituted_values_keep_order_and_signs():
    net = Network(3, [Dense(1, "relu", [[-0.4, 0, -1]], ["-1/3"])])
    assert (
        read_lines(net.forward().with_values().neurons())[0]
        == r"z^{[1]}_1=-0.4x_1+0x_2-1x_3-\tfrac{1}{3}"
    )


def test_indices_past_nine_are_unambiguous_and_in_order():
    text = "".join(read_lines(chalknet.load("11-11").forward().neurons(full=True)))
    numbers = range(1, 12)
    assert re.findall(r"w\^\{\[1\]\}_\{(.*?)\}", text) == [
        f"{i},{j}" for i in numbers for j in numbers
    ]


def test_a_users_notation_changes_equations_legend_diagram_and_code(tmp_path):
    file = tmp_path / "ours.toml"
    file.write_text('like = "d2l"\nmatrix = "V"\nweight = "v"\nbias = "gamma"\nmark = "[l]"')
    text = chalknet.load("2-3-1").notes(notation=file).latex()
    assert r"\mathbf{x}\mathbf{V}^{[1]} + \boldsymbol{\gamma}^{[1]}" in text
    assert "$v^{[l]}_{ji}$ & the weight to unit $i$" in text
    assert re.search(r"\\node.*\$v\^\{\[1\]\}_\{21\}\$", text)
    assert "z1 = x @ V1 + gamma1" in text
    assert "Each unit’s weights become one column" in text
    assert "w^" not in text and "W" not in re.sub(r"With|Wr|Why", "", text)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"wieght": "v"}, "Did you mean 'weight'"),
        ({"weight": r"\input{x}"}, "one Latin or Greek letter"),
        ({"before": "a"}, "for both before and after"),
        ({"examples": "row"}, "Did you mean 'rows'"),
        ({"absorbed": "yes"}, "true or false"),
    ],
)
def test_invalid_overrides_are_refused(table, message):
    with pytest.raises(ChalknetError, match=message):
        NET.check(table)


def test_negative_term_after_the_bias_has_one_sign():
    net = Network(2, [Dense(1, "relu", [[-1, 2]], [3])])
    assert (
        read_lines(net.forward().with_values().neurons(notation="prince"))[0]
        == "f_{0,1}=3-1x_1+2x_2"
    )


def test_an_arrays_square_is_elementwise():
    net = chalknet.load("2-2-1", activation="tanh").initialized(0)
    text = net.notes("training", input=[[1, 2], [0, 1]], target=[1, 0]).latex()
    assert r"1 - A^{[1]} \odot A^{[1]}" in text


def test_a_hidden_softmax_derivative_names_its_layer():
    text = chalknet.load("2-2-2", activation="softmax,sigmoid").notes("slopes").latex()
    assert r"\frac{\partial a^{[1]}_{p}}{\partial z^{[1]}_{i}}" in text


def test_one_examples_loss_and_the_cost_differ_where_they_share_a_letter():
    net = chalknet.load("1-1").replace(weight_decay=0.1)
    assert read_lines(net.backward().matrices(notation="bishop"))[1].startswith(r"\tilde{E}_n=E_n+")


def test_text_values_are_normalized():
    notation = parse_notation({"name": "Cafe\u0301\xa0course", "last_after": "y\u0302"})
    assert (notation.name, notation.last_after) == ("Caf\xe9 course", "\u0177")
    with pytest.raises(ChalknetError, match="1 to 40 letters, digits"):
        parse_notation({"name": "50%"})
