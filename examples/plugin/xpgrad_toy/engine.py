"""An engine with one method. xpgrad builds grad, vjp, jacobian and the rest from it."""

from xpgrad import xp


class SecantEngine:
    """Central differences with a fixed step, for arguments of about unit size."""

    name = "secant"
    # It is written with xp alone, so a derivative around it sees all that it does.
    nests = True

    def jvp(self, f, primals, tangents):
        step = max(float(xp.finfo(x.dtype).eps) for x in primals) ** (1 / 3)

        def moved(distance):
            return f(*[x + distance * t for x, t in zip(primals, tangents)])

        slopes = [(up - down) / (2 * step) for up, down in zip(moved(step), moved(-step))]
        return f(*primals), tuple(slopes)
