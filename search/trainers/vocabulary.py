"""What is known of a trainer's keys that `import` doesn't carry. Names are exact: any other that is set gets listed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_TARGETS = "Name the layers in train.lora_targets."
_MASKS = "Put each mask beside its picture, as NAME-masklabel.png, and set train.masked_loss."
_CAPTIONS = "Captions are read from .txt files, metadata.csv or metadata.jsonl."
_ZERO_SNR = "That is read from the model, by its scheduler or its file's ztsnr mark. `check` says if it is on."
_LAST_RATE = "Set the rate that the schedule ends on as train.lr_end."
_MULTIPLIER = "Here prodigy's learning_rate multiplies the rate that it finds."


@dataclass(frozen=True)
class Vocabulary:
    """One trainer's keys that need no mention, and those that diffsweep has in another form."""

    harmless: str  # names, between spaces: they change nothing that is learned, or only tune a key that is listed
    defaults: Mapping[str, Any] = field(default_factory=dict)  # where they aren't blank, zero or false
    elsewhere: Mapping[str, str] = field(default_factory=dict)  # what to do in the place of each


KOHYA = Vocabulary(
    harmless="""
    ae async_upload block_swap_h2d_only block_swap_ring_size blocks_to_swap bucket_reso_steps cache_directory cache_info
    cache_latents cache_latents_to_disk cache_text_encoder_outputs cache_text_encoder_outputs_to_disk caption_separator
    clip_g clip_l compile compile_backend compile_cache_size_limit compile_dynamic compile_fullgraph compile_mode
    console_log_file console_log_level console_log_simple cpu_offload_checkpointing cuda_allow_tf32 cuda_cudnn_benchmark
    ddp_gradient_as_bucket_view ddp_static_graph ddp_timeout debug_dataset deepspeed disable_mmap_load_safetensors
    disable_numpy_memmap discrete_flow_shift dynamo_backend dynamo_dynamic dynamo_fullgraph dynamo_mode epoch flash3
    flash_attn fp8_llm fp8_scaled fp8_t5 fp8_text_encoder fp8_vl gradient_checkpointing_cpu_offload guidance_scale
    highvram huber_c huber_scale huber_schedule huggingface_path_in_repo huggingface_repo_id huggingface_repo_type
    huggingface_repo_visibility huggingface_token img_in_txt_in_offloading keep_tokens keep_tokens_separator log_config
    log_prefix log_tracker_config log_tracker_name log_with logging_dir logit_mean logit_std lowram lowvram
    lr_scheduler_power max_bucket_reso max_data_loader_n_workers max_validation_steps mem_eff_attn mem_eff_save
    metadata_arch metadata_author metadata_description metadata_license metadata_merged_from metadata_preprocessor
    metadata_reso metadata_tags metadata_thumbnail metadata_title metadata_trigger_phrase metadata_usage_hint
    min_bucket_reso min_snr_gamma mode_scale model_prediction_type multires_noise_discount no_half_vae no_metadata
    offload_optimizer_device offload_optimizer_nvme_path offload_param_device offload_param_nvme_path output_config
    output_dir output_name persistent_data_loader_workers sage_attn sample_at_first sample_every_n_epochs
    sample_every_n_steps sample_sampler save_clip save_every_n_epochs save_every_n_steps save_last_n_epochs
    save_last_n_epochs_state save_last_n_steps save_last_n_steps_state save_model_as save_n_epoch_ratio save_precision
    save_state save_state_on_train_end save_state_to_huggingface save_t5xxl sdpa show_timesteps sigmoid_scale
    skip_cache_check split_attn split_mode t5xxl t5xxl_device t5xxl_dtype text_encoder text_encoder1 text_encoder2
    text_encoder_batch_size text_encoder_dtype timestep_sampling tokenizer_cache_dir torch_compile training_comment
    use_pinned_memory_for_block_swap use_safetensors vae vae_batch_size vae_chunk_size vae_dtype
    vae_spatial_tile_sample_min_size vae_tiling validate_every_n_epochs validate_every_n_steps validation_seed verbose
    wandb_api_key wandb_run_name weighting_scheme xformers zero3_init_flag zero3_save_16bit_model zero_stage
    """,
    defaults={
        "algo": "locon",
        "clip_skip": 1,
        "d0": 1e-6,
        "d_coef": 1,
        "decouple": True,
        "loss_type": "l2",
        "max_timestep": 1000,
        "max_token_length": 75,
        "t5xxl_max_token_length": 512,
        "token_warmup_min": 1,
        "train_blocks": "all",
    },
    elsewhere={
        "alpha_mask": _MASKS,
        "conditioning_data_dir": _MASKS,
        "caption_prefix": "data.trigger_word goes in front of each caption that lacks it.",
        "d_coef": _MULTIPLIER,
        "exclude_patterns": _TARGETS,
        "image_jsonl_file": _CAPTIONS,
        "in_json": _CAPTIONS,
        "include_patterns": _TARGETS,
        "lr_scheduler_min_lr_ratio": _LAST_RATE,
        "metadata_file": _CAPTIONS,
        "train_block_indices": _TARGETS,
        "train_blocks": _TARGETS,
        "train_double_block_indices": _TARGETS,
        "train_single_block_indices": _TARGETS,
        "zero_terminal_snr": _ZERO_SNR,
    },
)

# The keys of kohya_ss that aren't handed to the reader of sd-scripts' keys: those of its own workings, those that its
# reader translates, and the options of adapters that get a note of their own.
KOHYA_SS_OWN = """
    additional_parameters bypass_mode constrain conv_alpha conv_alphas conv_dim decompose_both dora_wd
    double_blocks_to_swap dynamo_use_dynamic dynamo_use_fullgraph extra_accelerate_launch_args factor
    flux1_cache_text_encoder_outputs flux1_cache_text_encoder_outputs_to_disk flux1_checkbox gpu_ids lora_type lr_warmup
    lycoris_preset main_process_port model_list multi_gpu noise_offset_type num_cpu_threads_per_process num_machines
    num_processes rank_dropout_scale rescaled sample_prompts save_as_bool sd3_cache_text_encoder_outputs
    sd3_cache_text_encoder_outputs_to_disk sd3_checkbox sd3_clip_l sd3_t5xxl sd3_text_encoder_batch_size
    sdxl_cache_text_encoder_outputs sdxl_no_half_vae single_blocks_to_swap split_qkv train_double_block_indices
    train_on_input train_single_block_indices unit use_cp use_scalar use_tucker
"""

AI_TOOLKIT = Vocabulary(
    harmless="""
    attention_backend audio_loss_multiplier audio_normalize audio_preserve_pitch auto_frame_count auto_memory
    blank_prompt_preservation_multiplier block_compile cache_clip_vision_to_disk cache_latents cache_latents_num_workers
    cache_latents_to_disk cache_size_limit cache_tensors_to_disk cache_text_embeddings compile compile_dynamic
    compile_fullgraph compile_mode conv_alpha device diff_output_preservation_class diff_output_preservation_multiplier
    differential_guidance_scale disable_sampling do_audio do_i2v ema_decay force_first_sample format fps
    inference_lora_path keep_tokens layer_offloading layer_offloading_text_encoder_percent
    layer_offloading_transformer_percent linear_alpha alpha logging lokr_factor lokr_full_rank low_vram mask_min_value
    meta min_snr_gamma noise_scheduler num_workers performance_log_every prefetch_factor qtype_te quantize_te save sdp
    shrink_video_to_frames skip_first_sample split_model_other_module_param_count_scale split_model_over_gpus
    sqlite_db_path switch_boundary_every timestep_type training_folder unload_text_encoder xformers
    """,
    defaults={
        "content_or_style": "balanced",
        "d_coef": 1,
        "decouple": True,
        "gradient_accumulation_steps": 1,
        "loss_type": "mse",
        "max_denoising_steps": 999,
        "network_weight": 1,
        "num_frames": 1,
        "transformer_only": True,
    },
    elsewhere={
        "alpha_mask": _MASKS,
        "batch_size": "All the data has train.batch_size.",
        "d_coef": _MULTIPLIER,
        "eta_min": _LAST_RATE,
        "ignore_if_contains": _TARGETS,
        "mask_path": _MASKS,
        "only_if_contains": _TARGETS,
        "prompt_dropout_prob": "Set train.caption_dropout.",
        "snr_gamma": "train.snr_gamma is the nearest.",
        "trigger_word": "All the data has data.trigger_word.",
    },
)

ONETRAINER = Vocabulary(
    harmless="""
    __version activation_offloading async_gradient_reduce async_gradient_reduce_buffer async_offloading
    attention_mechanism backup_after backup_after_unit backup_before_save block_wise bundle_additional_embeddings
    cache_dir caps_randomize_mode caps_randomize_probability clear_cache_before_training cloud compile concept_stats
    continue_last_backup d_limiter dataloader_threads debug_dir debug_mode decoder decoder_text_encoder decoder_vqgan
    device_indexes effnet_encoder ema_decay ema_update_step_interval embedding embedding_learning_rate
    embedding_weight_dtype enable_activation_offloading enable_async_offloading enable_autocast_cache factored
    factored_fp32 fallback_train_dtype foreach frames fused fused_back_pass fused_gradient_reduce gradient_checkpointing
    gradient_reduce_precision guidance_scale huber_delta huggingface_cache_dir image_variations include_train_config
    is_paged keep_tags_count latent_caching layer_filter_regex layer_offload_fraction lokr_decompose_both
    lokr_decompose_factor lokr_dim lokr_dora_on_output lokr_full_matrix lokr_use_tucker lokr_vec_trick
    lokr_weight_decompose lora_decompose_norm_epsilon lora_decompose_output_axis lora_weight_dtype loss_weight_strength
    min_8bit_size name noising_bias noising_weight non_ema_sampling offline_mode offload_fraction oft_block_share
    oft_block_size oft_scaled only_cache optim_bits optimizer_defaults output_dtype output_model_destination
    output_model_format percentile_clipping prevent_overwrites prior prompt_path quantization
    random_brightness_max_strength random_contrast_max_strength random_hue_max_strength random_rotate_max_angle
    random_saturation_max_strength resolution_override rms_rescaling rolling_backup rolling_backup_count sample_after
    sample_after_unit sample_audio_format sample_image_format sample_skip_first sample_video_format
    samples_to_tensorboard save_after save_after_unit save_every save_every_unit save_filename_prefix save_skip_first
    secrets seed split_groups split_groups_mean stochastic_rounding stop_training_after_unit tag_delimiter
    tag_dropout_mode tag_dropout_probability tag_dropout_special_tags tag_dropout_special_tags_mode
    tag_dropout_special_tags_regex temp_device tensorboard tensorboard_always_on tensorboard_expose tensorboard_port
    text_encoder_2 text_encoder_2_sequence_length text_encoder_3 text_encoder_4 text_encoder_sequence_length
    text_variations timestep_shift train_device train_embedding transformer unconditional_transformer unet
    unmasked_probability unmasked_weight use_schedulefree use_stableadamw validate_after validate_after_unit validation
    vb_loss_strength weight_decay_by_lr weight_dtype workspace_dir
    """,
    defaults={
        "balancing_strategy": "REPEATS",
        "clip_threshold": 1,
        "d0": 1e-6,
        "d_coef": 1,
        "decay_rate": -0.8,
        "decouple": True,
        "eps": 1e-30,
        "eps2": 1e-3,
        "include": True,
        "loss_weight": 1,
        "loss_weight_fn": "CONSTANT",
        "max_noising_strength": 1,
        "mse_strength": 1,
        "peft_type": "LORA",
        "prompt_source": "sample",
    },
    elsewhere={
        "balancing_strategy": "Each image counts once. Give its folder repeats under data.folders.",
        "d_coef": _MULTIPLIER,
        "dynamic_timestep_shifting": "Set train.flow_shift for your resolution.",
        "learning_rate_min_factor": _LAST_RATE,
        "learning_rate_scaler": "Multiply train.learning_rate by the root of the batch size.",
        "model_name": "Name that file as model, and the whole pipeline as base_model.",
        "prompt_source": f"{_CAPTIONS} data.prompt is for images with none.",
        "rescale_noise_scheduler_to_zero_terminal_snr": _ZERO_SNR,
    },
)

DIFFUSERS = Vocabulary(
    harmless="""
    allow_tf32 cache_dir cache_latents checkpointing_steps checkpoints_total_limit class_data_dir class_prompt
    dataloader_num_workers debug_loss enable_npu_flash_attention enable_vae_tiling
    enable_xformers_memory_efficient_attention final_validation_prompt fsdp_text_encoder guidance_scale hub_model_id
    hub_token local_rank logging_dir lr_power num_class_images num_validation_images offload output_dir
    output_kohya_format pre_compute_text_embeddings prior_generation_precision prior_loss_weight push_to_hub
    remote_text_encoder report_to sample_batch_size skip_final_inference text_encoder_lr upcast_before_saving
    validation_epochs validation_image validation_images
    """,
    defaults={"image_interpolation_mode": "lanczos", "max_sequence_length": 512, "prodigy_decouple": True},
    elsewhere={"lora_blocks": _TARGETS},
)
