"""Search one target's settings: first those that are quick to try, and then its modes."""

from collections.abc import Generator, Iterator, Sequence

from xbench.results.schema import Change
from xbench.stats.intervals import MARGIN
from xbench.tools.tune.candidates import SearchSpace, Setting, setting_text
from xbench.tools.tune.referee import TIME_RAN_OUT, UNNAMED, Referee, WeightedCase


class SettingsSearch:
    """The base class of a greedy search for one target's fastest settings. `best` is the fastest
    checked target so far."""

    def __init__(self, space: SearchSpace, referee: Referee) -> None:
        self.space = space
        self._referee = referee
        self.best = space.changed(space.original)
        self.finished = False
        self.has_gradients = True
        # The last stage tries modes, which can take minutes to compile, and the unlikely options.
        self.in_last_stage = False
        # Candidates are timed on these calls, which run whole benchmarks.
        self._whole_cases: list[WeightedCase] = []

    @property
    def dropped(self) -> list[Change]:
        """The settings that were not kept, each with the reason."""
        kept = {change["setting"] for change in self.space.changes(self.best)}
        left = [] if self.finished else self.space.settings(self.best)
        # A setting that only undoes a change is not a candidate.
        left = [
            one for one in left if self.space.changes(self.space.changed(self.space.original, one))
        ]
        reasons = {
            **dict.fromkeys(map(setting_text, left), TIME_RAN_OUT),
            **self._referee.dropped,
            **self._referee.failed,
        }
        return [
            {"setting": s, "text": why} for s, why in reasons.items() if s not in {*kept, UNNAMED}
        ]

    def steps(self) -> Generator[None, None, None]:
        """Run the search, yielding often so that other targets can have their share of the time."""
        yield from self._survey()
        tried: set[Setting] = set()
        yield from self._before_settings()
        if self._whole_cases:
            for in_last_stage in (False, True):
                self.in_last_stage = in_last_stage
                yield
                while (yield from self._try_settings(tried)):
                    yield from self._after_settings()
                yield from self._after_settings()
        self.finished = True
        self._referee.release()

    def _survey(self) -> Iterator[None]:
        """Find the calls that candidates are timed on."""
        raise NotImplementedError

    def _before_settings(self) -> Iterator[None]:
        return iter(())

    def _after_settings(self) -> Iterator[None]:
        return iter(())

    def _try_settings(self, tried: set[Setting]) -> Generator[None, None, bool]:
        """Race the settings not yet in `tried` against the best target, and return whether one won.

        Other settings that gained stay out of `tried`, to be raced again on top of the winner.
        """
        settings = [setting for setting in self.space.settings(self.best) if setting not in tried]
        if not self.in_last_stage:
            settings = yield from self._promising([s for s in settings if s[0] != "mode"])
        rivals = {
            setting_text(setting): self.space.changed(self.best, setting) for setting in settings
        }
        found = yield from self._referee.checked_winner(self._whole_cases, self.best, rivals)
        if not found:
            tried.update(settings)
        else:
            winner, contest = found
            for setting, rival in zip(settings, rivals.values(), strict=True):
                if contest.ratio(rival.id) > 1 - MARGIN:
                    tried.add(setting)
                elif rival == winner:  # Other values of the winning setting are not tried again.
                    name = setting[0]
                    tried.update(
                        s for s in [*settings, *self.space.settings(winner)] if s[0] == name
                    )
            self.best = winner
            yield  # This lets the gain be saved before anything can hang.
        return bool(found)

    def _promising(self, settings: Sequence[Setting]) -> Generator[None, None, list[Setting]]:
        """Return the settings that are worth timing on the whole benchmarks."""
        yield
        return list(settings)
