from .prompt import PromptTracks as PromptTracks
from .workflows import IsolationA as IsolationA
from .workflows import IsolationB as IsolationB
from .workflows import NearbyParticles as NearbyParticles
