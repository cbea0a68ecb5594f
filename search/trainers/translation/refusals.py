"""The errors for recipes that importing would turn into another kind of training."""

from trainable.errors import InputError


def trains_no_denoiser(origin: str, key: str) -> InputError:
    """Returns the error for a recipe that trains only the text encoder."""
    remedy = "Change that, to import it with both trained."
    return InputError(f"{origin}: by its {key}, it doesn't train the denoiser, and here a LoRA always does. {remedy}")


def not_a_lora(origin: str, cause: str) -> InputError:
    remedy = "Only LoRA recipes can be imported. For other training, start from `diffsweep init`."
    return InputError(f"{origin}: doesn't train a LoRA, since {cause}. {remedy}")
