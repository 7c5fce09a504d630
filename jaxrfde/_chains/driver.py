"""Cuts a question's rows into blocks, and walks them: in threads, or under a trace, in a map."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._chains.cells import Cells, Outcome
from jaxrfde._chains.chains import Chains
from jaxrfde._chains.dividing import by_member
from jaxrfde._chains.packing import Packed, pack, packed_on_device
from jaxrfde._chains.plan import padded_columns
from jaxrfde._chains.walk import Route, Trail, walk
from jaxrfde._core.arrays import pad_to, pick
from jaxrfde._core.blocks import map_on_any_device, map_rows
from jaxrfde._core.checks import compiles_for_cpu, is_traced
from jaxrfde._core.programs import joined, program, stacked
from jaxrfde._core.threads import in_threads

T = TypeVar("T")
Keep = Callable[[Outcome], T]  # picks what is wanted of a block's outcome

_BLOCK, _TILE = 1024, 128  # particles, on a CPU
_ACCELERATOR_BLOCKS = 2**12, 2**14, 2**16
_FEW = 16  # rows, which are scored by a small program of their own
_SCRATCH = 1024  # numbers that a particle needs


def walk_members(
    chains: Chains,
    cells: Cells,
    keep: Keep[T],
    *,
    members: Any = None,
    particles: int = 1,
    resamples: bool = False,
    completes: bool = True,
    steers: bool = False,
) -> T:
    """Every row, along each of these members or all. The axes are `(n, members, particles, ...)`.

    More particles than a block holds are walked in several, and then there may be a few more.
    """
    members = np.arange(chains.members, dtype=np.int32) if members is None else members
    n, shares = len(cells.x), -(-particles // _BLOCK)
    k, count = -(-particles // shares), len(members) * shares
    walkers = members.repeat(shares), (np.arange(count) / count).astype(cells.x.dtype)
    route = Route(None, None, None, chains.columns, k, resamples, completes, steers)
    unflattened = lambda a, rows: a.reshape(len(a), rows, k, *a.shape[2:]).swapaxes(0, 1)
    by_rows = lambda found, rows: jax.tree.map(lambda a: unflattened(a, rows), found)
    if is_traced(chains, cells, members):
        packed, tile = pack(chains), _TILE if compiles_for_cpu() and k > 1 else None

        def of_block(block: Cells) -> T:
            whole, size = route._replace(rows=len(block.x)), len(block.x) * k
            trail = _walk(packed, _widened(block), whole, walkers, size=size, tile=tile)
            return by_rows(jax.vmap(lambda one: keep(one.outcome))(trail), len(block.x))

        found = map_rows(of_block, cells, _block_size(np.inf) // k)
    else:
        is_few = cells.is_hidden is None and n <= _FEW
        size, batch = _FEW if is_few else _block_size(n * k), 1 if compiles_for_cpu() else count
        starts, batches = range(0, max(n, 1), size // k), range(0, count, batch)
        run, cells = _runner(chains, route, keep, size), _widened(cells)

        def of_job(job: tuple[int, int]) -> T:
            block = pick(cells, slice(job[0], job[0] + size // k))
            return by_rows(run(block, pick(walkers, slice(job[1], job[1] + batch))), len(block.x))

        jobs = [(start, i) for start in starts for i in batches]
        parts = map(of_job, jobs) if is_few else iter(in_threads(of_job, jobs))
        found = joined([joined([next(parts) for _ in batches], 1) for _ in starts])
    return jax.tree.map(lambda a: a.reshape(n, len(members), shares * k, *a.shape[3:]), found)


def walk_chosen(chains: Chains, cells: Cells, choices: Any, keep: Keep[Array]) -> Array:
    """Each row, along the member that it chose."""
    route, no_turn = Route(None, None, None, chains.columns), np.zeros(1, cells.x.dtype)
    size = _block_size(len(choices))
    if is_traced(chains, cells, choices):
        packed = pack(chains)

        def of_block(member: Array, block: Cells) -> Array:
            whole, walkers = route._replace(rows=len(block.x)), (member[None], no_turn)
            trail = _walk(packed, block, whole, walkers, size=len(block.x), tile=None)
            return keep(pick(trail, 0).outcome)

    else:
        run = _runner(chains, route, keep, size)
        of_block = lambda member, block: run(block, (member[None], no_turn))[0]
    return by_member(of_block, choices, _widened(cells), chains.members, size)


def _walk(
    chains: Packed, cells: Cells, route: Route, walkers: tuple[Any, Any], **settings: Any
) -> Trail:
    """For each of some members and their turns."""
    route_of = lambda member, turn: route._replace(member=member, turn=turn)
    one = lambda walker: walk(chains, cells, route_of(*walker), **settings)
    if chains.orders.shape[1] > 32:  # a gradient would keep all the features at each column
        one = jax.checkpoint(one, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
    return map_on_any_device(one, jax.tree.map(jnp.asarray, walkers), _SCRATCH * len(cells.x))


_walk_program = program("size", "tile", light_below=np.inf)(_walk)


def _runner(chains: Chains, route: Route, keep: Keep[T], size: int) -> Callable[[Cells, Any], T]:
    """For concrete blocks. Its results have an axis of members, and then one of particles."""
    packed, tile = packed_on_device(chains), _TILE if size == _BLOCK else None
    walk_block = functools.partial(_walk_program, size=size, tile=tile)

    def run(block: Cells, walkers: Any) -> T:
        rows, k = len(block.x), route.particles
        numbers = *map(np.int32, (max(rows, 1), route.columns, k)), *map(np.bool_, route[-3:])
        block = block if tile is None else _for_any_question(block)
        block = jax.tree.map(lambda a: pad_to(a, size), block)
        trail = walk_block(packed, block, Route(None, None, *numbers), walkers)
        used = (pick(trail, i, slice(rows * k)) for i in range(len(trail.sums)))
        return stacked([keep(part.outcome) for part in used])

    return run


def _widened(cells: Cells) -> Cells:
    """With an entry for each column of the packed chains."""
    size = padded_columns(cells.x.shape[1])
    return jax.tree.map(lambda a: pad_to(a, None, size) if a.ndim > 1 else a, cells)


def _for_any_question(cells: Cells) -> Cells:
    """With every field, so that one program serves them all."""
    none, shape = np.zeros(cells.x.shape, bool), cells.x.shape
    no_ranges = np.broadcast_to(cells.x.dtype.type(np.nan), (*shape, 2))
    defaults = None, none, none, np.zeros(shape[0], np.uint32), no_ranges, none
    return Cells(*(a if b is None else b for a, b in zip(defaults, cells, strict=True)))


def _block_size(particles: float) -> int:
    fitting = (size for size in _ACCELERATOR_BLOCKS if size >= particles)
    return _BLOCK if compiles_for_cpu() else next(fitting, _ACCELERATOR_BLOCKS[-1])
