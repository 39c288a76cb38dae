"""`score`: a few noisy passes over the rows, then a posterior that allows for the noise.

Privacy argument: every query here is a `Sum`, which the session clips, noises and charges. Its bound, its share and
its public values follow from the schema and from earlier noisy answers, and the session holds the shares to a total
fixed beforehand. All else is post-processing.
"""
