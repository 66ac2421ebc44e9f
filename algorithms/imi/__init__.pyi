from .pairs import Fiducial as Fiducial
from .scoring import IMI as IMI
