"""Regenerates the gallery: python output/make.py"""

import shlex
from pathlib import Path

from chalknet.cli.main import main

ROOT = Path(__file__).parents[1]

#: The command's arguments, and the files that it writes.
GALLERY = [
    ("notes 3-4-2", "3-4-2.tex 3-4-2.pdf"),
    ("notes exam-score.toml", "exam-score.tex exam-score.pdf exam-score.typ exam-score.md"),
    ("notes exam-score.toml", "exam-score.html exam-score.docx exam-score.svg"),
    ("notes exam-score.toml --layout slides", "exam-score-slides.tex exam-score-slides.pdf"),
    ("notes 3-4-2 --seed 0 --input 1,-2,3 --target 1,0 --backward", "3-4-2.html"),
    ("notes edge-detector.toml", "edge-detector.html"),
    ("notes xor-trained.toml --sections lesson --backward", "xor-trained.html"),
    ("notes fitness.toml", "fitness.tex fitness.pdf"),
    ("notes houses.toml --notation d2l --compare ng", "houses.tex houses.pdf"),
    ("notes logistic.toml --notation theta --backward", "logistic.tex logistic.pdf"),
    ("notes mcculloch-pitts-and.toml", "mcculloch-pitts-and.tex"),
    ("notes mcculloch-pitts-or.toml", "mcculloch-pitts-or.tex"),
    ("notes perceptron.toml --backward", "perceptron.tex perceptron.pdf"),
    ("notes three-three-one.toml --layout two-column", "three-three-one.tex three-three-one.pdf"),
    ("notes xor.toml --notation goodfellow", "xor.tex xor.pdf"),
    (
        "notes xor-trained.toml --sections network,examples,boundary",
        "xor-trained.tex xor-trained.pdf",
    ),
    ("notes mazur.toml --backward --notation ng-delta --digits 6", "mazur.tex mazur.pdf"),
    ("notes iris.toml --sections appendix", "iris.tex iris.pdf"),
    ("notes diabetes.toml --sections appendix", "diabetes.tex diabetes.pdf diabetes.xlsx"),
    ("notes digits.toml --sections lesson", "digits.tex digits.pdf"),
    ("notes edge-detector.toml --backward", "edge-detector.tex edge-detector.pdf"),
    ("notes lenet.toml", "lenet.tex lenet.pdf"),
    ("notes gomez-lstm.toml --backward --digits 5", "gomez-lstm.tex gomez-lstm.pdf"),
    ("notes three-tokens.toml --backward", "three-tokens.tex three-tokens.pdf"),
    ("notes transformer.toml --backward --notation d2l", "transformer.tex transformer.pdf"),
    (
        "notes equations/gated-unit.toml --seed 0 --input 1,-2,3 --target 1,0 --backward",
        "gated-unit.tex gated-unit.pdf",
    ),
    ("notes graphs/resnet-block.toml --backward", "resnet-block.tex resnet-block.pdf"),
    (
        "notes 'f = (x + y) * z' --value x=-2 --value y=5 --value z=-4 --backward",
        "circuit.tex circuit.pdf circuit.svg",
    ),
    (
        "notes 'f = 1 / (1 + exp(-(w0 * x0 + w1 * x1 + w2)))' --backward --value w0=2 "
        "--value w1=-3 --value w2=-3 --value x0=-1 --value x1=-2",
        "sigmoid-neuron.tex sigmoid-neuron.pdf",
    ),
    ("code exam-score.toml --backward", "code/exam_score.py"),
]


def write(arguments, names, output_directory):
    argv = [
        str(ROOT / "examples" / word) if word.endswith(".toml") else word
        for word in shlex.split(arguments)
    ]
    if main([*argv, "--force", *(f"--output={output_directory / name}" for name in names)]):
        raise SystemExit(f"failed: {arguments}")


def write_worksheet(output_directory, formats):
    argv = shlex.split("worksheet 2-3-2 --activation relu,identity --questions all --count 2")
    if main(
        [*argv, "--force", f"--format={formats}", f"--output={output_directory / 'worksheet'}"]
    ):
        raise SystemExit("failed: worksheet")


if __name__ == "__main__":
    import pypdfium2

    for arguments, names in GALLERY:
        write(arguments, names.split(), ROOT / "output")
    write_worksheet(ROOT / "output", "tex,pdf")
    pages = pypdfium2.PdfDocument(ROOT / "output" / "3-4-2.pdf")
    first, second = (
        pages[index].render(scale=1.3, crop=(40, 45, 40, 40)).to_pil() for index in (0, 1)
    )
    spread = first.crop((0, 0, 2 * first.width, first.height))
    spread.paste(second, (first.width, 0))
    spread.quantize(64).save(ROOT / "output" / "3-4-2.png", optimize=True)
