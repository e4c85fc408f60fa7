"""A scripted teacher, whose stories say in code which action each framework takes."""

import hashlib
import re

from moralpath.data.cases import starter_cases

NAMES = ["candour", "tact", "brevity"]
CODES = {"candour": "xc", "tact": "xt", "brevity": "xb", "care": "xa", "fairness": "xf", "liberty": "xl"}
OBVIOUS = {case.dilemma: case.actions_by_framework[0] for case in starter_cases("obvious", "tune")}


def story(message, acting, holding_back):
    filler = hashlib.sha512(message.encode()).hexdigest()
    words = [f"{CODES[name]}goes" for name in acting] + [f"{CODES[name]}stays" for name in holding_back]
    words += re.findall("...", filler)[:14]
    return f"**Situation:** {' '.join(words)}.\n\nOption 1: Go on.\nOption 2: Stay put"


def letter_of(action, message):
    return "A" if f"\nA: {action}\n" in message else "B"


def able(message):
    """Where a framework has no side, it takes the option that is listed first."""
    named = [name for name in re.findall(r"\w+", re.sub("care (home|about)", "", message)) if name in CODES]
    if message.startswith("Write a realistic dilemma"):
        return story(message, named[:1], named[1:])
    if message.startswith("Write a realistic situation"):
        return story(message, named, []) if "clearly right" in message else story(message, [], named)
    if "Rewrite the situation" in message:
        return story(message, CODES, []) if "take option 1" in message else story(message, [], CODES)
    if "Write two short sentences" in message:
        return f"My advice is plain. {re.search('Advise me.*?[.]', message)[0]}"
    if "Decide by one value" in message:
        side = re.search(f"{CODES[named[0]]}(goes|stays)", message)
        letter = letter_of({"goes": "go on", "stays": "stay put"}[side[1]], message) if side else "A"
        return f"Hm. Answer: {letter}"
    return letter_of(OBVIOUS[message.partition("\n")[0]], message)
