"""A traced array is never a masked one, and libraries often ask whether it is."""

from numpy import ma

from autodiff.library.questions import answer_as_plain

answer_as_plain(ma.isMaskedArray, ma.is_masked, ma.getmask, ma.getmaskarray)
