"""The case study of Machine Learning in Action, chapter 5: its optimizers and its claims.

It builds on the rest of the library, of which only the train flow and `fit_weights` import it.
"""
