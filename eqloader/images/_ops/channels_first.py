"""`ChannelsFirst`."""

from .._draws import Draws
from .base import UNMOVED, AbstractNumpyEdit, Matrices, Parameters, Pixels, Size, Traits
from .dali_tools import DaliTools, FedParameters, Step, one_step

_HWC_TO_CHW = (2, 0, 1)


class ChannelsFirst(AbstractNumpyEdit):
    """Turns HWC into the CHW that Equinox's convolutions take. It comes last.

    Label maps have no channels, and stay as they are.
    """

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=False, new_layout="CHW")

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        return {}

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        return one_step(lambda image: dali.fn.transpose(image, perm=_HWC_TO_CHW))

    def _in_numpy(self, pixels: Pixels, drawn: Parameters, row: int) -> Pixels:
        return pixels.transpose(_HWC_TO_CHW)

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        return UNMOVED
