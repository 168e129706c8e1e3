"""Merges a branch on a traced value: runs both arms, and joins what they change with `where`.

The arms do not run in the user's frame. A small interpreter runs their bytecode, and knows only
instructions and calls whose effects it can undo. An arm that comes to anything else, or raises, is
dropped, and a guard checks that it is not taken. If it is, all is undone, and the frame goes on to
its own jump as if nothing had been tried.
"""
