"""numpy's share of generators.py.

numpy's classes cannot be wrapped. But a generator keeps the SeedSequence that it came from, and a
sequence keeps its entropy, so it is enough to recognise the entropy that numpy drew by itself.
"""

import gc

from . import generators

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

CHECK_BITS = 32
TWISTER_SIZE = 624 * 4


def _stream_of(bit_generator: "Any") -> str:
    """The part of the state that no draw changes. Only PCG and Philox have one."""
    state = bit_generator.state
    return str(state["state"].get("key" if state["bit_generator"] == "Philox" else "inc"))


class Numpy(generators.Library):
    def __init__(self, bit_generator: "Any") -> None:
        self._sequence_type = bit_generator.SeedSequence
        self._generator_type = bit_generator.BitGenerator
        self._key = int.from_bytes(generators.entropy(8), "little")
        self._draws = 0
        # Unless the global generator's sequence tells, whether the code has seeded it.
        self._global_is_seeded: bool | None = None
        # What gc.freeze() hides.
        self._frozen: list[Any] = []
        bit_generator.randbits = self._draw_entropy

    def _check_of(self, number: int) -> int:
        return hash((self._key, number)) % (1 << CHECK_BITS)

    def _draw_entropy(self, bits: int) -> int:
        """Its last bits are a check of the others, so no list of the draws need be kept."""
        self._draws += 1
        number = int.from_bytes(generators.entropy((bits - CHECK_BITS) // 8), "little")
        return number << CHECK_BITS | self._check_of(number)

    def _was_drawn(self, sequence: "Any") -> bool:
        entropy = getattr(sequence, "entropy", None)
        return type(entropy) is int and entropy % 2**CHECK_BITS == self._check_of(
            entropy >> CHECK_BITS
        )

    def _is_unseeded(self, bit_generator: "Any") -> bool:
        if bit_generator is self._global._bit_generator and self._global_is_seeded is not None:
            return not self._global_is_seeded
        # `jumped()` and checkpoints make an unseeded one, and then assign its state.
        sequence = bit_generator._seed_seq
        return self._was_drawn(sequence) and _stream_of(bit_generator) == _stream_of(
            type(bit_generator)(sequence)
        )

    def track_global(self, random: "Any") -> None:
        """The functions that seed it leave no sequence, or the wrong one."""
        self._random = random
        self._global = random.mtrand._rand
        real_seed, real_get_state, real_set_state = random.seed, random.get_state, random.set_state
        saved = generators.SavedStates()

        def words() -> object:
            state = self._global._bit_generator.state["state"]
            return bytes(state["key"]) if "key" in state else str(state)

        def seed(seed: "Any" = None) -> None:
            real_seed(seed)
            self._global_is_seeded = seed is not None

        def get_state(legacy: bool = True) -> "Any":
            if self._is_unseeded(self._global._bit_generator):
                saved.add(words())
            return real_get_state(legacy)

        def set_state(state: "Any") -> None:
            real_set_state(state)
            self._global_is_seeded = words() not in saved

        for wrapper in (seed, get_state, set_state):
            name = wrapper.__name__
            setattr(random, name, generators.stand_in(wrapper, getattr(random, name)))
            setattr(random.mtrand, name, wrapper)

    def _everything(self) -> "list[Any]":
        """Each sequence, bit generator and RandomState. Most programs have only the global one."""
        bit_generator = self._global._bit_generator
        found = [self._global, bit_generator, bit_generator._seed_seq, *self._frozen]
        if self._draws > 1:
            kinds = (self._sequence_type, self._generator_type, self._random.RandomState)
            found += [each for each in gc.get_objects() if issubclass(type(each), kinds)]
        return list({id(each): each for each in found}.values())

    def reseed(self) -> None:
        everything = self._everything()
        unseeded = {
            id(each): each
            for each in everything
            if isinstance(each, self._generator_type) and self._is_unseeded(each)
        }
        draws = self._draws
        # Sequences that were spawned from one another go on sharing their entropy.
        replacements: dict[int, int] = {}
        for each in everything:
            if isinstance(each, self._sequence_type) and self._was_drawn(each):
                new = replacements.setdefault(each.entropy, self._draw_entropy(each.pool_size * 32))
                self._sequence_type.__init__(each, **{**each.state, "entropy": new})
        for each in unseeded.values():
            each.state = type(each)(
                each._seed_seq if self._was_drawn(each._seed_seq) else None
            ).state
        self._draws = draws
        # A RandomState keeps a normal deviate for its next call.
        for each in everything:
            if isinstance(each, self._random.RandomState) and id(each._bit_generator) in unseeded:
                each.set_state(each._bit_generator.state)

    def reseeder_for_calls(self) -> "Callable[[], None]":
        """numpy's own seeding would touch a hundred pages on every call, using numpy or not.

        Any 624 random words are a state of the Mersenne Twister, and they start numpy's struct.
        """
        import ctypes

        gc.collect()
        self._frozen = self._everything()
        self.reseed()
        twister = self._global._bit_generator
        unseeded = [
            each
            for each in self._frozen
            if self._was_drawn(getattr(each, "_seed_seq", each)) and each is not twister._seed_seq
        ]
        if (
            unseeded != [twister]
            or type(twister) is not self._random.MT19937
            or not self._is_unseeded(twister)
        ):
            return self.reseed
        words = (ctypes.c_char * TWISTER_SIZE).from_address(twister.ctypes.state_address)

        def reseed() -> None:
            words.raw = generators.entropy(TWISTER_SIZE)

        return reseed

    def has_been_used(self) -> bool:
        twister = self._global._bit_generator
        if self._draws > 1 or self._global_is_seeded is not None or not self._is_unseeded(twister):
            return True
        state, first = twister.state["state"], type(twister)(twister._seed_seq).state["state"]
        return bool(state["pos"] != first["pos"] or (state["key"] != first["key"]).any())
