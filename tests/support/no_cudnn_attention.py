"""A plugin for pytest. If a test that failed on a GPU passes with it, cuDNN's attention is the cause."""

import torch

torch.backends.cuda.enable_cudnn_sdp(False)
