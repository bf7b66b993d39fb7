"""The backward pass of one job. Gathers and scatter-adds alternate, and fill each other's waits."""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.dense.backward import start_dense
from nki_vision.families.sample.kernels.gather import Gatherer, start_gathering
from nki_vision.families.sample.kernels.preparation import Points, Preparer
from nki_vision.families.sample.kernels.samples import Samples
from nki_vision.families.sample.kernels.scatter import start_scattering
from nki_vision.families.sample.kernels.slopes import Slopes
from nki_vision.families.sample.kernels.tables import fold_tables
from nki_vision.families.sample.kernels.tiles import BoxTile, Span, part_of, spans
from nki_vision.families.sample.kernels.transfers import Stored, transposed
from nki_vision.kernels.arithmetic import constant, filled, scalar
from nki_vision.kernels.views import view


def backward(
    dx_hbm: nl.NkiTensor, gradients: Points, dy: Stored, x_hbm: nl.NkiTensor, preparer: Preparer
) -> None:
    program, job = preparer.program, preparer.job
    gatherer = start_gathering(x_hbm, program, job)
    scatterers = start_scattering(job.accumulators, program) if job.of_image else []
    dotters, summers = start_dense(x_hbm, dx_hbm, program, job)
    this_pass = _BackwardPass(preparer, dy, gatherer, dotters, scatterers + summers, None)
    for at in range(preparer.sweeps):
        samples, next_dy = preparer.sweep(at), None
        for dense in dotters + summers:
            dense.start_tile(samples)
        if program.rois != None and at + 1 < preparer.sweeps:  # a turn early, as its boxes are
            tile = preparer.samples[at + 1].tile
            part = part_of(tile, Span(0, min(job.part, tile.run)))
            next_dy = dy.load_values(part, job.tiling.channel_blocks()[0], dy.hbm.dtype)
        slopes = this_pass.visit(samples)
        this_pass.first_dy = next_dy
        for summer in summers:
            summer.end_tile(samples.tile)
        if job.of_points:
            slopes.store(gradients)
    for level in program.levels[: len(scatterers)]:
        dx = Stored(dx_hbm, level.layout, program)
        fold_tables(dx, scatterers[level.number].tables, job.accumulators[level.number])


@dataclass
class _BackwardPass(nl.NKIObject):
    """What lasts as long as the job. The levels that are not gathered have `dotters`, and each has
    one of the `adders` if the job makes the image's gradient.

    `first_dy` is the present tile's first part of `dy`, if that was loaded a turn early.
    """

    preparer: Preparer
    dy: Stored
    gatherer: Gatherer
    dotters: list
    adders: list
    first_dy: nl.NkiTensor

    def visit(self, samples: Samples) -> Slopes:
        program, job, tile = self.preparer.program, self.preparer.job, samples.tile
        scattered = program.levels[: len(job.accumulators)]
        if job.of_image and program.guarded and program.rois == None:  # `dy` takes the attention.
            samples.scale_weights(scalar(samples.unusable, nl.equal, 0.0), scattered)
        elif job.of_image:
            zeros = constant(tile.partitions, samples.unusable.shape[1], 0.0, nl.float32)
            samples.scale_weights(samples.usable_attention(zeros), scattered)
        padding_sb = filled(tile.partitions, tile.items, 0.0, nl.float32)
        slopes = Slopes(program, samples, padding_sb, None, None, [], [])
        if not job.of_image and not job.reads_image:
            return slopes
        for block in job.tiling.channel_blocks():
            if job.reads_image:
                slopes.start_block()
            for run in spans(0, tile.run, job.part):
                self._visit_part(samples, slopes, run, block)
            slopes.end_block()
        return slopes

    def _visit_part(self, samples: Samples, slopes: Slopes, run: Span, block: Span) -> None:
        program, job, part = self.preparer.program, self.preparer.job, part_of(samples.tile, run)
        dy_sb, self.first_dy = self.first_dy, None
        if dy_sb == None:
            dy_sb = self.dy.load_values(part, block, self.dy.hbm.dtype)
        dotted_sb = slopes.dotted(dy_sb, part, run) if job.reads_image else None
        if not job.of_image:
            dy_sb = dotted_sb
        for items in spans(0, part.items, job.group):
            dy_psum, turned_sb = self._by_item(dy_sb, part, items, block), None
            for level in program.levels:
                group = samples.group(level, run, items, block)
                if level.number < len(job.sources):
                    dotted_psum = dy_psum
                    if program.attends_apart and job.of_image:
                        dotted_psum = self._by_item(dotted_sb, part, items, block)
                    slopes.dot(self.gatherer.gather(group), dotted_psum)
                elif job.reads_image:
                    if turned_sb == None:
                        as_bits = program.transposes_bits
                        turned_sb = transposed(dotted_sb, items, block.size, as_bits)
                    dotter = self.dotters[level.number - len(job.sources)]
                    dotter.dot(slopes.dots[level.number], turned_sb, group)
                if job.of_image:
                    self.adders[level.number].add(samples, dy_psum, group)

    def _by_item(
        self, dy_sb: nl.NkiTensor, part: BoxTile, items: Span, block: Span
    ) -> nl.NkiTensor:
        dy_psum = nl.ndarray((part.partitions, items.size * block.size), nl.float32, buffer=nl.psum)
        pairs = part.item_pairs(self.dy.layout, items.size, block.size)
        nisa.tensor_copy(dy_psum, view(dy_sb, pairs, items.start * pairs[0][0]))
        return dy_psum
