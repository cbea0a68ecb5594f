"""The errors for recipes that importing would turn into another kind of training."""

from trainable.errors import InputError


def trains_no_denoiser(origin: str, key: str) -> InputError:
    """Returns the error for a recipe that trains only the text encoder."""
    remedy = "diffsweep can't train the text encoder alone. Change that setting, and import it again."
    return InputError(f"{origin}: by its {key}, it doesn't train the denoiser (the UNet or transformer). {remedy}")


def not_a_lora(origin: str, cause: str) -> InputError:
    remedy = "Only LoRA recipes can be imported. For other training, start from `diffsweep init`."
    return InputError(f"{origin}: doesn't train a LoRA, since {cause}. {remedy}")
