"""A lesson's title and sections, independent of the output format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from chalknet.export.documents.renderer import DocumentRenderer
from chalknet.export.readback.documents import Readback, read_back_sections
from chalknet.export.templating import render_template
from chalknet.lessons.document.blocks import Block, Paragraph, Prose, Section
from chalknet.lessons.document.page_geometry import measure_block_height
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.section_registry import build_sections
from chalknet.passes.textbook.representative_layers import (
    find_representative_layers,
    get_architecture_family,
)
from chalknet.verification.report import Report

#: With more layers than this, the default title gives their number instead of their sizes.
_MAX_TITLE_LAYERS = 6


class Document:
    #: Empty in a worksheet, whose lines may be wrong on purpose.
    readback = Readback([])

    def __init__(self, lesson: Lesson) -> None:
        self.lesson = lesson
        self.options = lesson.options
        self.sections = list(build_sections(lesson))
        self.readback = read_back_sections(lesson, self.sections)
        Report((self.readback.to_comparison(),)).raise_on_failure()
        self.title = lesson.model.title or _format_default_title(lesson)

    def render_template(self, template: str, renderer: DocumentRenderer, **context: object) -> str:
        options = self.options
        return render_template(
            template,
            options.templates,
            format=renderer,
            title=(self.title,),
            plain_title=self.title,
            sections=self.sections,
            parts=len({section.part for section in self.sections}),
            frames=list(self.split_into_slides()) if template.startswith("slides") else [],
            say=self.lesson.wording,
            footer=self._describe_verification(),
            layout=options.layout,
            size=self.lesson.page.font_size,
            font=options.font,
            prefix=options.prefix,
            **context,
        )

    def _describe_verification(self) -> Prose:
        wording = self.lesson.wording
        checked = wording(
            "circuit.checked" if self.lesson.model.has_circuit else "document.checked"
        )
        verified, count = self.readback.verified_count, len(self.readback.outcomes)
        if not count:
            return checked
        return (*checked, " ", *wording("document.read_back", verified=verified, count=count))

    def split_into_slides(self) -> Iterator[Section]:
        """Yield the sections in pieces that each fit a slide."""
        continuation = f" ({self.lesson.wording.text('words.continued')})"
        for section in self.sections:
            first, *others = self._pack_slides(section.blocks)
            yield section._replace(blocks=first)
            for blocks in others:
                yield section._replace(title=(*section.title, continuation), blocks=blocks)

    def _pack_slides(self, blocks: Sequence[Block]) -> list[list[Block]]:
        slides: list[list[Block]] = [[]]
        for group in self._group_with_introductions(blocks):
            if slides[-1] and not self._fits_slide([*slides[-1], *group]):
                slides.append([])
            slides[-1] += group
        match slides:
            case [*_, [*_, penultimate, last], [Paragraph() as closing]]:
                # A closing paragraph should not be alone on its slide. It takes the previous block
                # along, unless that would separate the block from its introduction.
                if not isinstance(penultimate, Paragraph) and self._fits_slide([last, closing]):
                    slides[-1].insert(0, slides[-2].pop())
        return slides

    def _group_with_introductions(self, blocks: Sequence[Block]) -> Iterator[Sequence[Block]]:
        """Yield single blocks, but a paragraph together with what it introduces if both fit."""
        while blocks:
            pair = blocks[:2]
            is_introduction = isinstance(pair[0], Paragraph) and not isinstance(pair[-1], Paragraph)
            count = 2 if is_introduction and self._fits_slide(pair) else 1
            yield blocks[:count]
            blocks = blocks[count:]

    def _fits_slide(self, blocks: Sequence[Block]) -> bool:
        page = self.lesson.page
        return sum(measure_block_height(block, page) for block in blocks) <= page.frame_height_em


def _format_default_title(lesson: Lesson) -> str:
    model = lesson.model
    if model.has_circuit:
        return lesson.wording.text("document.title_circuit")
    if not lesson.topology.is_dense_chain:  # The sizes alone don't describe such a network.
        family = get_architecture_family(model)
        if family == "attention" and "cross_attention" in find_representative_layers(model):
            family = "other"
        return lesson.wording.text(f"document.title_{family}")
    if len(model.layers) > _MAX_TITLE_LAYERS:
        return lesson.wording.text("document.title_deep", count=len(model.layers))
    return lesson.wording.text("document.title", sizes="-".join(map(str, model.sizes)))
