import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import MapTransform, Randomizable, Transform

from monai_fmri.errors import InputError
from monai_fmri.transforms.base import DictionaryTwin, Item, copied, like, plain, whole_number


class TemporalWindow(Transform):
    """Take `length` frames from frame `start`, `stride` apart. The repetition time is multiplied by `stride`."""

    def __init__(self, length: int, start: int = 0, stride: int = 1) -> None:
        self.length = whole_number("length", length, 1)
        self.start = whole_number("start", start, 0)
        self.stride = whole_number("stride", stride, 1)

    @property
    def span(self) -> int:
        return (self.length - 1) * self.stride + 1

    def __call__(self, image: NdarrayOrTensor) -> torch.Tensor:
        stop = self.start + self.span
        if stop > len(image):
            raise InputError(f"the window needs {stop} frames, but the series has {len(image)}. See LoopFrames.")
        window = like(copied(plain(image)[self.start : stop : self.stride]), image)
        if isinstance(window, MetaTensor) and "repetition_time" in window.meta:
            window.meta["repetition_time"] *= self.stride
        return window


class RandTemporalWindow(Randomizable, Transform):
    """A `TemporalWindow` whose start is drawn evenly from those that fit."""

    def __init__(self, length: int, stride: int = 1) -> None:
        self.window = TemporalWindow(length, stride=stride)

    def randomize(self, data: NdarrayOrTensor) -> None:
        self.window.start = int(self.R.randint(max(len(data) - self.window.span, 0) + 1))

    def __call__(self, image: NdarrayOrTensor, randomize: bool = True) -> torch.Tensor:
        if randomize:
            self.randomize(image)
        return self.window(image)


class TemporalWindowd(DictionaryTwin):
    """`TemporalWindow` for each of `keys`."""

    def __init__(
        self, keys: KeysCollection, length: int, start: int = 0, stride: int = 1, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, TemporalWindow(length, start, stride), allow_missing_keys)


class RandTemporalWindowd(Randomizable, MapTransform):
    """`RandTemporalWindow` with one start for all `keys`."""

    def __init__(self, keys: KeysCollection, length: int, stride: int = 1, allow_missing_keys: bool = False) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.transform = RandTemporalWindow(length, stride)

    def randomize(self, data: NdarrayOrTensor) -> None:
        self.transform.set_random_state(state=self.R).randomize(data)

    def __call__(self, data: Item) -> Item:
        keys = list(self.key_iterator(data))
        if keys:
            self.randomize(data[keys[0]])
        return {**data, **{key: self.transform(data[key], randomize=False) for key in keys}}
