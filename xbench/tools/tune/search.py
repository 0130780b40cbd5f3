"""The order of one target's search: the settings that are quick to try, and then its modes."""

from collections.abc import Generator, Iterator, Sequence

from xbench.results.schema import Change
from xbench.stats.intervals import MARGIN
from xbench.tools.tune.candidates import Setting, Space, written
from xbench.tools.tune.referee import NO_TIME, UNNAMED, Referee, WeightedCase


class SettingsSearch:
    def __init__(self, space: Space, referee: Referee) -> None:
        self.space, self._referee = space, referee
        self.best = space.changed(space.stock)
        self.finished, self.has_gradients = False, True
        # It has come to modes, which can take minutes to compile, and to the unlikely options.
        self.late = False
        self._wholes: list[WeightedCase] = []

    @property
    def dropped(self) -> list[Change]:
        kept = {change["setting"] for change in self.space.changes(self.best)}
        left = [] if self.finished else self.space.settings(self.best)
        # To undo a change is no candidate.
        left = [
            one for one in left if self.space.changes(self.space.changed(self.space.stock, one))
        ]
        reasons = {
            **dict.fromkeys(map(written, left), NO_TIME),
            **self._referee.dropped,
            **self._referee.failed,
        }
        return [
            {"setting": s, "text": why} for s, why in reasons.items() if s not in {*kept, UNNAMED}
        ]

    def steps(self) -> Generator[None, None, None]:
        """It pauses often, so that other targets can have their share of the time."""
        yield from self._survey()
        tried: set[Setting] = set()
        yield from self._before_settings()
        for late in (False, True) if self._wholes else ():
            self.late = late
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
        """Returns whether one was kept. Then others that gained are tried again, on top of it."""
        settings = [setting for setting in self.space.settings(self.best) if setting not in tried]
        if not self.late:
            settings = yield from self._promising([s for s in settings if s[0] != "mode"])
        rivals = {written(setting): self.space.changed(self.best, setting) for setting in settings}
        found = yield from self._referee.checked_winner(self._wholes, self.best, rivals)
        if not found:
            tried.update(settings)
        else:
            winner, contest = found
            for setting, rival in zip(settings, rivals.values(), strict=True):
                if contest.ratio(rival.id) > 1 - MARGIN:
                    tried.add(setting)
                elif rival == winner:  # there is no going back
                    name = setting[0]
                    tried.update(
                        s for s in [*settings, *self.space.settings(winner)] if s[0] == name
                    )
            self.best = winner
            yield  # so that it is saved before anything can hang
        return bool(found)

    def _promising(self, settings: Sequence[Setting]) -> Generator[None, None, list[Setting]]:
        """Those that are worth a contest on the whole."""
        yield
        return list(settings)
