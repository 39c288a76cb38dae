"""Checks that read a table for signs that a release would be unsafe or wasted. They stop a run, and change no answer.

A fault here can miss a stop or make a needless one. Beyond that, they are trusted only to put no cell in a message.
"""
