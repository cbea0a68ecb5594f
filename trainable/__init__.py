"""One trial: fine-tune a diffusion model with one recipe and score it. Internal; see docs/architecture.md."""
