"""One trial: fine-tune a diffusion model with one recipe and score it. Internal; see docs/architecture.md."""

import logging
import os

# On CPUs with AVX-512 BF16, importing bitsandbytes downloads and runs a 4-bit kernel that nothing here calls.
# This tells it to look where there is none, and not to complain of that.
os.environ.setdefault("LOCAL_KERNELS", f"kernels-community/quantization-bitsandbytes={os.devnull}")
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
