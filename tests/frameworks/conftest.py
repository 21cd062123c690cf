import os

import jax

jax.config.update("jax_num_cpu_devices", 4)
os.environ["HF_HUB_OFFLINE"] = "1"  # Every model here is built from a config.
