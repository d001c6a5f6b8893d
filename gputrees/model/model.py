"""Where some pickles of format version 1 look for the class that is now `Trees`."""

from gputrees.model.trees import Trees

Model = Trees
