"""Load each contender and call it, to learn what it holds, takes, gives and changes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod

from xbench.engine.workers.client import Client, Failure, ask_together
from xbench.errors import InputError, first_names
from xbench.graph.dtypes import DTYPES
from xbench.graph.phase import Phase
from xbench.lowering.faults import Fault
from xbench.plugin.framework import EAGER
from xbench.workloads.code.contender import Contender, working_contenders
from xbench.workloads.code.id_ranges import with_id_limits
from xbench.workloads.code.trial import Loaded, LoadModel, Survey, Surveyed, Trace, Trial
from xbench.workloads.code.weights.matching import identity_match

_ABOUT_INPUTS = re.compile(
    r"shape|size|dimension|broadcast|channels|\brank\b|axis|axes|out of range|positional|dtype",
    re.IGNORECASE,
)


class Surveyor:
    """The first stage of a race, which loads and calls each contender to learn its weights, outputs
    and side effects. Nothing is timed, so the contenders may run at the same time."""

    def __init__(
        self,
        clients: Sequence[Client],
        trial: Trial,
        fixed_modes: Collection[str],
        warnings: list[str],
    ) -> None:
        """Make a contender for each client. `trial` holds the arguments, and `fixed_modes` the ids
        of the targets whose mode the user chose."""
        self.contenders = [Contender(client, trial) for client in clients]
        self._fixed_modes = fixed_modes
        self._warnings = warnings

    def load(self, dtype: str | None, args_dtype: str | None, inference: bool) -> None:
        """Load each contender in a fresh worker, and choose its dtype and training mode.

        `dtype` is what the user asked for, and `args_dtype` that of the largest float array in
        `args`.
        """
        for contender in self.contenders:
            contender.client.end_worker()
        replies = ask_together({c.client: LoadModel(trial=c.trial) for c in self.contenders})
        for contender in self.contenders:
            reply = replies[contender.client]
            if isinstance(reply, Failure):
                contender.fail(Phase.FORWARD, reply)
                continue
            asked = contender.client.target.dtype or dtype
            own = asked or _dtype_of(reply) or args_dtype or "float32"
            contender.loaded = reply
            contender.precision = own
            contender.client.changed_settings = reply.changed_settings
            contender.change(
                own_dtype=own,
                dtype=own,
                precision=own,
                args_dtype=own if args_dtype and not asked else args_dtype or "float32",
                match=identity_match(reply.weights),
                fixed_precision=bool(asked),
            )
        self._settle_modes(inference)

    def _settle_modes(self, inference: bool) -> None:
        """Choose training or inference mode for each contender. A model that holds modes of its own
        keeps them, and any other follows the first model that does."""
        loaded = [contender.loaded for contender in working_contenders(self.contenders)]
        only_infers = any(not (one.training or one.holds_modes) for one in loaded)
        usual = next((one.training for one in loaded if one.holds_modes), True)
        for contender in self.contenders:
            training = contender.loaded.holds_modes or usual
            contender.change(training=training and not (inference or only_infers))

    def call_forward(self) -> None:
        """Run each contender's forward pass, and find the range of its integer inputs. Raises
        InputError if the arguments do not fit."""
        self._survey_forward()
        _refuse_bad_input(self.contenders)
        self._trace_models()
        if lead := next(iter(working_contenders(self.contenders)), None):
            arguments = with_id_limits(lead, working_contenders(self.contenders))
            if arguments != lead.trial.arguments:
                for contender in self.contenders:
                    contender.change(arguments=arguments)
                self._survey_forward()

    def _survey_forward(self) -> None:
        waiting = working_contenders(self.contenders)
        replies = ask_together({c.client: Survey(trial=c.trial.but(eager=True)) for c in waiting})
        for contender in waiting:
            reply = replies[contender.client]
            if isinstance(reply, Failure):
                reply = _with_autograd(contender, reply)
            if isinstance(reply, Failure):
                contender.fail(Phase.FORWARD, reply)
                continue
            contender.output = reply.output
            contender.state = {array.name: array for array in reply.state}
            contender.change(effects=reply.effects)
            contender.generated_tokens = reply.generated_tokens
            contender.files.update(reply.files)
            if reply.untraceable:
                self._run_eagerly(contender, reply.untraceable)

    def _run_eagerly(self, contender: Contender, cause: str) -> None:
        """Switch a contender that its compiler cannot trace to eager mode, with a warning. If the
        user chose the mode, mark the contender as unsupported instead."""
        client = contender.client
        framework = client.target.framework
        if contender.id in self._fixed_modes:
            message = f"{cause}; run it on {framework}:{EAGER}"
            contender.fail(Phase.FORWARD, Failure("unsupported", message))
            return
        client.target = replace(client.target, mode=EAGER)
        client.renew_server()
        self._warnings.append(f"{contender.id} runs on {framework}:{EAGER}: {cause}.")

    def _trace_models(self) -> None:
        models = [
            contender
            for contender in working_contenders(self.contenders)
            if contender.weights.described
        ]
        replies = ask_together({c.client: Trace(trial=c.trial) for c in models})
        for contender in models:
            reply = replies[contender.client]
            if isinstance(reply, Failure):
                contender.fail(Phase.FORWARD, reply)
            else:
                contender.calls = reply.calls
                contender.files.update(reply.files)

    def call_step(self) -> bool:
        """Try a training step of each contender, and return whether the race has step rows."""
        contenders = working_contenders(self.contenders)
        errors = []
        if not contenders:
            return _has_variables(self.contenders[0])
        for contender in contenders:
            try:
                _survey_step(contender)
            except Failure as failure:
                if failure.status != "unsupported":
                    errors.append(f"the gradients of {contender.id} fail: {failure}")
        lead = contenders[0]
        is_trained_model = lead.trains and lead.trial.autograd == "off" and _has_floats(lead)
        if is_trained_model or any(contender.has_gradients for contender in contenders):
            return True
        if errors:
            self._warnings.append(f"There is no step row, as {errors[0]}")
        return False


def _has_variables(contender: Contender) -> bool:
    """Return whether a contender has any weight or input whose gradient could be taken."""
    return contender.trains or any(one.has_gradient for one in contender.trial.arguments.operands)


def _ask_quietly(contender: Contender, trial: Trial) -> Surveyed:
    """Survey a contender eagerly, and discard the log of any failure, since it costs no row."""
    logs = contender.client.failure_logs
    count = len(logs)
    try:
        return contender.client.ask(Survey(trial=trial.but(eager=True)))
    finally:
        del logs[count:]


def _has_floats(contender: Contender) -> bool:
    return any("float" in one.dtype or "complex" in one.dtype for one in contender.trial.outputs)


def _survey_step(contender: Contender) -> None:
    """Run one training step, to learn whether a contender has gradients. Code that takes gradients
    itself, or updates its own state, is already a whole step and is skipped."""
    trial = contender.trial
    # Differentiating by tracing would leave tracers in the closure.
    moves_arrays = any(array.private and array.evolves for array in contender.state.values())
    is_whole_step = trial.autograd != "off" or (moves_arrays and not contender.loaded.by_reference)
    if is_whole_step or not (_has_variables(contender) and _has_floats(contender)):
        return
    reply = _ask_quietly(contender, trial.but(phase=Phase.STEP))
    contender.has_gradients = reply.has_gradients
    contender.files.update(reply.files)
    # A hook may change a buffer in backward.
    for array in reply.state:
        if array.changes and not array.private and not contender.state[array.name].changes:
            contender.state[array.name] = array


def _with_autograd(contender: Contender, failure: Failure) -> Surveyed | Failure:
    """Retry a failed forward pass with gradients recorded, which code that takes gradients itself
    needs. Return the reply, or else the most useful failure."""
    if not (contender.loaded.by_reference and failure.fault is Fault.RAISED):
        return failure
    has_inputs = any(one.origin != "args" for one in contender.trial.arguments.operands)
    modes = ["on", "inputs"] if has_inputs else ["on"]
    for autograd in modes:
        try:
            reply = _ask_quietly(contender, contender.trial.but(autograd=autograd))
        except Failure as later:
            # An error about gradients only hid the one that the user needs to see.
            if "grad" in str(failure) and "grad" not in str(later):
                failure = later
        else:
            contender.change(autograd=autograd)
            del contender.client.failure_logs[-1:]
            return reply
    return failure


def _dtype_of(loaded: Loaded) -> str | None:
    """Return the dtype that most of a model's learned values have, or None if it has none."""
    sizes = Counter[str]()
    for weight in loaded.weights.learned:
        if weight.dtype in DTYPES:
            sizes[weight.dtype] += prod(weight.shape)
    return sizes.most_common(1)[0][0] if sizes.total() else None


def _refuse_bad_input(contenders: Sequence[Contender]) -> None:
    """Raise InputError if the contenders failed because of their arguments.

    That is assumed if every contender raised an error. With `--input`, where the user has only
    guessed at shapes, one error that mentions shapes is enough.
    """
    raised = {
        c: failure
        for c in contenders
        if (failure := c.failure(Phase.FORWARD)) and failure.fault in (Fault.RAISED, Fault.INPUT)
    }
    operands = contenders[0].trial.arguments.operands
    has_inputs = any(one.origin != "args" for one in operands)
    for contender, failure in raised.items():
        if failure.fault is Fault.INPUT:
            raise InputError(f"{contender.id}: {failure}")
        about_inputs = has_inputs and _ABOUT_INPUTS.search(str(failure).partition("Error")[2])
        if about_inputs or len(raised) == len(contenders):
            shapes = first_names([f"{one.name} {list(one.shape)}" for one in operands], 6)
            fix = "check --input" if has_inputs else "check the arguments"
            if has_inputs and any(one.shape[3:] for one in operands):
                fix += f", or give {contender.id} a target with :layout=channels_last"
            raise InputError(
                f"{contender.id}: {failure}; it was given {shapes or 'no array'}, so {fix}"
            )
