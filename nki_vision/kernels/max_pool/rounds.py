"""One stage of a max-pool as a tournament, played for all windows of a tile at once.

A *tap* `(shift, first, end, contested, adds)` is one offset in the window. It is a real position
in windows `[first, end)`, and from `contested` on an earlier tap is real too. The first tap holds
the window, and each later one challenges it. A challenger wins only where it is greater, so the
first maximum wins, and a round that meets NaN goes to the holder.

The running maximum and the gradient being shared out lie in PSUM, because `tensor_tensor` is
twice as fast with one input there.
"""

import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.max_pool.views import at_tap, box_size, clip, outside, part, stretch, whole


def _tile(like: nl.NkiTensor, size: int, dtype: object, buffer: object) -> nl.NkiTensor:
    return nl.ndarray((like.shape[0], size), dtype, buffer=buffer)


def _seat(
    x_sb: nl.NkiTensor, shape: tuple, chunk: tuple, tap: tuple, lowest: float
) -> nl.NkiTensor:
    """The running maximum before the first round: `tap`, or `lowest` where that is padding."""
    shift, first, end, _, _ = tap
    best_psum = _tile(x_sb, box_size(chunk), nl.float32, nl.psum)
    for box in outside(chunk, first, end):
        nisa.memset(part(best_psum, chunk, box), lowest)
    for box in clip(chunk, first, end):
        nisa.activation(part(best_psum, chunk, box), nl.copy, at_tap(x_sb, shape, box, shift))
    return best_psum


def _challenge(
    best_psum: nl.NkiTensor, x_sb: nl.NkiTensor, shape: tuple, chunk: tuple, tap: tuple
) -> None:
    shift, first, end, _, _ = tap
    for box in clip(chunk, first, end):
        best = part(best_psum, chunk, box)
        nisa.tensor_tensor(best, at_tap(x_sb, shape, box, shift), best, nl.maximum)


def _finish(
    y_sb: nl.NkiTensor, best_psum: nl.NkiTensor, x_sb: nl.NkiTensor, step: tuple, chunk: tuple
) -> None:
    """Play the last tap straight into `y_sb`, and copy out the windows that lack it."""
    shape, _, taps, _, _ = step
    shift, first, end, _, _ = taps[len(taps) - 1]
    for box in clip(chunk, first, end):
        tap, best = at_tap(x_sb, shape, box, shift), part(best_psum, chunk, box)
        nisa.tensor_tensor(part(y_sb, whole(shape), box), tap, best, nl.maximum)
    for box in outside(chunk, first, end):
        nisa.tensor_copy(part(y_sb, whole(shape), box), part(best_psum, chunk, box))


def play(x_sb: nl.NkiTensor, step: tuple, lowest: float) -> nl.NkiTensor:
    """Each window's maximum; `lowest` for a window wholly in padding."""
    shape, chunks, taps, _, _ = step
    y_sb = _tile(x_sb, box_size(whole(shape)), x_sb.dtype, nl.sbuf)
    for chunk in chunks:
        best_psum = _seat(x_sb, shape, chunk, taps[0], lowest)
        for q in range(1, len(taps) - 1):
            _challenge(best_psum, x_sb, shape, chunk, taps[q])
        _finish(y_sb, best_psum, x_sb, step, chunk)
    return y_sb


def play_with_indices(
    x_sb: nl.NkiTensor, index_sb: nl.NkiTensor, step: tuple, lowest: float
) -> tuple:
    """Each window's maximum, and the winner's entry of `index_sb` (0 if there is no winner)."""
    shape, chunks, taps, _, _ = step
    windows = whole(shape)
    y_sb = _tile(x_sb, box_size(windows), x_sb.dtype, nl.sbuf)
    winner_sb = _tile(x_sb, box_size(windows), nl.int32, nl.sbuf)
    for box in outside(windows, taps[0][1], taps[0][2]):
        nisa.memset(part(winner_sb, windows, box), 0)
    for chunk in chunks:
        best_psum = _seat(x_sb, shape, chunk, taps[0], lowest)
        wins_psum = _tile(x_sb, box_size(chunk), nl.uint32, nl.psum)
        for q in range(len(taps)):
            shift, first, end, contested, _ = taps[q]
            for box in clip(chunk, first, contested):
                winner, index = part(winner_sb, windows, box), at_tap(index_sb, shape, box, shift)
                nisa.tensor_copy(winner, index, engine=nisa.engine.vector)
            for box in clip(chunk, contested, end):
                winner, index = part(winner_sb, windows, box), at_tap(index_sb, shape, box, shift)
                wins, best = part(wins_psum, chunk, box), part(best_psum, chunk, box)
                nisa.tensor_tensor(wins, at_tap(x_sb, shape, box, shift), best, nl.greater)
                nisa.tensor_copy_predicated(winner, index, wins)
            if q > 0 and q < len(taps) - 1:
                _challenge(best_psum, x_sb, shape, chunk, taps[q])
        _finish(y_sb, best_psum, x_sb, step, chunk)
    return y_sb, winner_sb


def _new_heats(x_sb: nl.NkiTensor, windows: tuple, taps: tuple) -> list:
    """Tiles for the results of the rounds, filled in where no comparison decides.

    A *heat* holds two rounds as interleaved bytes, 1 where the challenger won; the last heat may
    hold one. A tap in padding loses, and a window's first real tap wins.
    """
    heats = []
    for q in range(1, len(taps)):
        _, first, end, contested, _ = taps[q]
        heat, lane = divmod(q - 1, 2)
        if lane == 0:
            heats.append(_tile(x_sb, box_size(windows) * min(2, len(taps) - q), nl.uint8, nl.sbuf))
        for box in outside(windows, first, end):
            nisa.memset(part(heats[heat], windows, box, lane), 0)
        for box in clip(windows, first, contested):
            nisa.memset(part(heats[heat], windows, box, lane), 1)
    return heats


def play_and_record(x_sb: nl.NkiTensor, step: tuple, lowest: float, needs_maxima: bool) -> tuple:
    """Each window's maximum (or just `x_sb`, unless `needs_maxima`) and the heats to replay."""
    shape, chunks, taps, _, _ = step
    windows = whole(shape)
    y_sb = _tile(x_sb, box_size(windows), x_sb.dtype, nl.sbuf) if needs_maxima else x_sb
    heats = _new_heats(x_sb, windows, taps)
    if len(heats) == 0 and not needs_maxima:
        return y_sb, heats
    for chunk in chunks:
        best_psum = _seat(x_sb, shape, chunk, taps[0], lowest)
        for q in range(1, len(taps)):
            shift, _, end, contested, _ = taps[q]
            heat, lane = divmod(q - 1, 2)
            for box in clip(chunk, contested, end):
                wins, best = part(heats[heat], windows, box, lane), part(best_psum, chunk, box)
                nisa.tensor_tensor(wins, at_tap(x_sb, shape, box, shift), best, nl.greater)
            if q < len(taps) - 1:
                _challenge(best_psum, x_sb, shape, chunk, taps[q])
        if needs_maxima:
            _finish(y_sb, best_psum, x_sb, step, chunk)
    return y_sb, heats


def _winners(heat_sb: nl.NkiTensor, windows: tuple, chunk: tuple, ones_sb: nl.NkiTensor) -> list:
    """For a heat's holder and then each challenger, a mask of where it won: `(tile, held, lane)`.

    The Scalar engine has time to spare, but takes only one input. Read as a uint16, two rounds
    are one input: 0 where the holder won, 1 where the first challenger did, else 256 or more.
    """
    one = ones_sb[0 : heat_sb.shape[0], :]
    holder_sb = _tile(heat_sb, box_size(chunk), nl.uint8, nl.sbuf)
    if heat_sb.shape[1] == box_size(windows):
        nisa.activation(holder_sb, nl.relu, stretch(heat_sb, windows, chunk), bias=one, scale=-1.0)
        return [(holder_sb, chunk, 0), (heat_sb, windows, 0)]
    both = stretch(heat_sb.view(nl.uint16), windows, chunk)
    challenger_sb = _tile(heat_sb, box_size(chunk), nl.uint16, nl.sbuf)
    nisa.activation(challenger_sb, nl.abs, both, bias=one, scale=-1.0)
    nisa.activation(challenger_sb, nl.relu, challenger_sb, bias=one, scale=-1.0)
    nisa.activation(holder_sb, nl.relu, both, bias=one, scale=-1.0)
    return [(holder_sb, chunk, 0), (challenger_sb, chunk, 0), (heat_sb, windows, 1)]


def _pay(
    dx_sb: nl.NkiTensor, dy_psum: nl.NkiTensor, mask: tuple, shape: tuple, chunk: tuple, tap: tuple
) -> None:
    """Give a tap the gradient of the windows that it won."""
    mask_sb, held, lane = mask
    shift, first, end, _, adds = tap
    for box in clip(chunk, first, end):
        dx = at_tap(dx_sb, shape, box, shift)
        won, dy = part(mask_sb, held, box, lane), part(dy_psum, chunk, box)
        if adds:
            share = part(_tile(dx_sb, box_size(box), nl.float32, nl.psum), box, box)
            nisa.tensor_tensor(share, won, dy, nl.multiply)
            nisa.tensor_tensor(dx, dx, share, nl.add)
        else:
            nisa.tensor_tensor(dx, won, dy, nl.multiply)


def share_out(
    dy_sb: nl.NkiTensor, heats: list, step: tuple, dtype: object, ones_sb: nl.NkiTensor
) -> nl.NkiTensor:
    """The gradient of a stage's input, from its heats replayed last to first.

    Only the rows of the step's `paid` chunks are written. A tap that does not add is the first to
    reach its positions, and `gaps` cover the positions that no such tap reaches. `ones_sb` is a
    column of ones, because trn1's Scalar engine takes a bias only from a tile.
    """
    shape, _, taps, paid, gaps = step
    rows, in_len, _, inner, _ = shape
    windows, positions = whole(shape), (0, rows, 0, in_len, 0, inner)
    dx_sb = _tile(dy_sb, box_size(positions), dtype, nl.sbuf)
    for gap in gaps:
        nisa.memset(part(dx_sb, positions, gap), 0.0)
    for chunk in paid:
        if len(heats) == 0:
            shift, first, end, _, _ = taps[0]
            for box in clip(chunk, first, end):
                nisa.tensor_copy(at_tap(dx_sb, shape, box, shift), part(dy_sb, windows, box))
            continue
        dy_psum = _tile(dy_sb, box_size(chunk), nl.float32, nl.psum)
        nisa.activation(dy_psum, nl.copy, stretch(dy_sb, windows, chunk))
        for heat in range(len(heats) - 1, -1, -1):
            masks = _winners(heats[heat], windows, chunk, ones_sb)
            for place in range(len(masks) - 1, 0, -1):
                _pay(dx_sb, dy_psum, masks[place], shape, chunk, taps[2 * heat + place])
            if heat == 0:
                _pay(dx_sb, dy_psum, masks[0], shape, chunk, taps[0])
            else:
                nisa.tensor_tensor(dy_psum, masks[0][0], dy_psum, nl.multiply)
    return dx_sb
