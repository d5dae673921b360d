"""A user's callbacks that look at every member of a pack, and that stop it at an opt."""

import signal

import pytorch_lightning as pl

from border_hydra.buffers.tables import NO_ROW

SEEN = {}  # by opt: what each member has as the next one begins


class Look(pl.Callback):
    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        run = module.loop
        if run.between_opts:
            SEEN[run.opt_steps] = [_of(member) for member in run.members]


class StopAt(pl.Callback):
    def __init__(self, opt):
        self.opt = opt

    def on_opt_end(self, trainer, module):
        if module.loop.opt_steps == self.opt and module.loop.live:  # so it is the pack's, and signals once
            signal.raise_signal(signal.SIGTERM)


def _of(member):
    optimizers, buffer, replay = member.optimizers.optimizers, member.buffer, {}
    if len(buffer.discounts):
        successors = buffer.state_dict()["ring"]["successor"]
        replay = {"discount": buffer.discounts[0], "episodes": (successors == NO_ROW).sum()}
    return replay | {
        "weights": [p.detach().numpy().tobytes() for p in member.agent.parameters()],
        "moments": [m.numpy().tobytes() for o in optimizers for s in o.state.values() for m in s.values()],
        "rates": [optimizer.param_groups[0]["lr"] for optimizer in optimizers],
        "gamma": member.agent.gamma.item(),
    }
