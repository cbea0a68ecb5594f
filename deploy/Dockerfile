# An image for the head and the workers of a Ray cluster. From the repository's root:
#   docker build --file deploy/Dockerfile --tag diffsweep .
# PyPI's torch brings its own CUDA libraries, so the base needs none: the node supplies the driver.
FROM python:3.11-slim

# Triton builds its launcher with gcc, and KubeRay's health probes use wget.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY search /source/search
COPY trainable /source/trainable
COPY spaces /source/spaces
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[bitsandbytes,flux2,optimizers]' && rm -rf /source

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility RAY_USAGE_STATS_ENABLED=0
