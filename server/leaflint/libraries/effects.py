"""Library functions whose whole effect on autograd can be said in a word."""

from __future__ import annotations

from typing import Final

from leaflint.model.descriptions import Effect

_NAMES: Final = {
    Effect.WRAPS: """
        torch.jit.script torch.jit.trace torch.jit.export torch.jit.ignore torch.jit.unused
        torch.jit.script_method torch.compiler.disable torch._dynamo.disable torch.fx.wrap
        torch.autograd.function.once_differentiable torch.amp.custom_fwd torch.amp.custom_bwd
        torch.cuda.amp.custom_fwd torch.cuda.amp.custom_bwd torch.nn.SyncBatchNorm.convert_sync_batchnorm
    """,
    Effect.MODULE: "torch.load* torch.jit.load* torch.hub.load*",
    Effect.WEIGHTLESS: "torchvision.transforms.* torchaudio.transforms.* albumentations.*",
    Effect.SCHEDULER: "torch.optim.lr_scheduler.* transformers.*_schedule* diffusers.*get_*schedule*",
    Effect.READS: """
        numpy.* scipy.* sklearn.* pandas.* matplotlib.* seaborn.* PIL.* cv2.* wandb.* tensorboardX.* mlflow.*
        tqdm.* yaml.* loguru.* rich.* h5py.* imageio.* gym.* gymnasium.* torchmetrics.* torchsummary.*
        torchinfo.* pytest.* IPython.* packaging.* typing_extensions.* safetensors.*
        torch.cuda.* torch.backends.* torch.utils.tensorboard.* torch.profiler.* torch.save* torch.testing.*
        torch.manual_seed* torch.random.* torch.set_* torch.get_* torch.autograd.profiler.* torch.onnx.*
        torch.autograd.set_detect_anomaly* torch.autograd.detect_anomaly* torch.utils.data.* torch.distributed.get_*
        torch.distributed.is_* torch.distributed.barrier* torch.distributed.init_* torchvision.utils.*
        torchvision.datasets.* torch.Generator* torch.finfo* torch.iinfo*
        transformers.*Tokenizer* transformers.*Processor* transformers.*FeatureExtractor* transformers.*Config*
        transformers.*Arguments transformers.*DataCollator* transformers.*set_seed transformers.*logging.* datasets.*
        evaluate.* peft.*Config* diffusers.*Scheduler* accelerate.utils.set_seed accelerate.logging.*
        omegaconf.OmegaConf.to_yaml omegaconf.OmegaConf.save omegaconf.OmegaConf.resolve omegaconf.OmegaConf.set_*
        omegaconf.open_dict lightning.*seed_everything pytorch_lightning.*seed_everything
    """,
}
EFFECTS: Final = {name: effect for effect, names in _NAMES.items() for name in names.split()}
