"""Border's networks in NumPy, from the description of its files. It uses nothing of border_hydra."""

import numpy as np
import yaml
from safetensors.numpy import load_file

OUTPUT = {
    "None": lambda x: x,
    "ReLU": lambda x: np.maximum(x, 0),
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
relu = OUTPUT["ReLU"]


class BorderModel:
    def __init__(self, folder, weights="best"):
        self.config = yaml.safe_load((folder / "agent.yaml").read_text())
        self.files = {path.name: load_file(path) for path in (folder / weights).glob("*.pt")}

    def linear(self, file, name, x, n_out):
        weight, bias = self.files[file][f"{name}.weight"], self.files[file][f"{name}.bias"]
        assert weight.dtype == np.float32
        assert weight.shape == (n_out, x.shape[1])
        return x @ weight.T + bias

    def hidden(self, file, prefix, config, x):
        assert x.shape[1] == config["in_dim"]
        for i, units in enumerate(config["units"]):
            x = relu(self.linear(file, f"{prefix}mlp.ln{i}", x, units))
        return x

    def network(self, file, prefix, config, x):
        if "n_stack" in config:
            return self.atari_cnn(file, config, x)
        x = self.hidden(file, prefix, config, x)
        x = self.linear(file, f"{prefix}mlp.ln{len(config['units'])}", x, config["out_dim"])
        return OUTPUT[config["activation_out"]](x)

    def atari_cnn(self, file, config, newest_first):
        assert newest_first.shape[1:] == (config["n_stack"], 84, 84)
        x = newest_first / 255
        for name, size, stride in (("c1", 8, 4), ("c2", 4, 2), ("c3", 3, 1)):
            weight, bias = self.files[file][f"{name}.weight"], self.files[file][f"{name}.bias"]
            side = (x.shape[2] - size) // stride + 1
            y = np.zeros((len(x), len(bias), side, side))
            for i, j in np.ndindex(side, side):
                window = x[:, :, i * stride : i * stride + size, j * stride : j * stride + size]
                y[:, :, i, j] = np.einsum("nchw,ochw->no", window, weight) + bias
            x = relu(y)
        return self.linear(
            file, "l2", relu(self.linear(file, "l1", x.reshape(-1, 3136), 512)), config["out_dim"]
        )

    def bc(self, obs):
        return self.network(
            "policy_model.pt", "", self.config["policy_model_config"]["policy_model_config"], obs
        )

    def q_values(self, obs, file="qnet.pt"):
        return self.network(file, "", self.config["model_config"]["q_config"], obs)

    def action(self, obs):
        actor = self.config["actor_config"]
        config = actor["policy_config"]
        head = (
            f"actor.mlp.ln{len(config['units'])}" if "actor.head2" in self.files["actor.pt"] else "actor.mean"
        )
        mean = self.linear(
            "actor.pt", head, self.hidden("actor.pt", "actor.", config, obs), config["out_dim"]
        )
        if limit := actor["action_limit"].get("Tanh"):
            return limit["action_scale"] * np.tanh(mean)
        limit = actor["action_limit"]["Clamp"]
        return np.clip(mean, limit["action_min"], limit["action_max"])

    def critics(self, obs, action, file="critic.pt", stem="critic"):
        config, x = self.config["critic_config"], np.hstack([obs, action])
        return np.array(
            [self.network(file, f"{stem}{i}.", config["q_config"], x)[:, 0] for i in range(config["n_nets"])]
        )

    def value(self, obs):
        return self.network("value.pt", "value.", self.config["value_config"]["value_config"], obs)
