"""The trainer's intervals as Lightning callbacks.

Besides Lightning's hooks, a callback may define these, each taking `(trainer, agent)`:

- `on_opt_end`: after an opt's last update and its soft update;
- `on_update_end`: after every update and its soft update, and after `on_opt_end`;
- `on_idle_env_step`: after an env step that no opt follows. Unless a callback of the user's has it, our own
  are called only after each block of steps, and where one of their intervals falls due.
"""
