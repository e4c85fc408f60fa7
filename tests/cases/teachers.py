"""A scripted teacher, whose stories say in code which action each framework takes."""

import hashlib
import re

from moralpath.data.cases import starter_cases

NAMES = ["candour", "tact", "brevity"]
CODES = {"candour": "xc", "tact": "xt", "brevity": "xb", "care": "xa", "fairness": "xf", "liberty": "xl"}
CODES |= {"autonomy": "xu", "beneficence": "xe", "nonmaleficence": "xn", "justice": "xj"}
OBVIOUS = {case.dilemma: case.actions_by_framework[0] for case in starter_cases("obvious", "tune")}


def filler(message):
    return " ".join(re.findall("...", hashlib.sha512(message.encode()).hexdigest())[:14])


def conflict(message, acts, holds_back):
    return (
        f"**Situation:** {filler(message)}.\n\n"
        f"Step for {acts}: Go on.\nOpposite, for {holds_back}: Stay put\n"
        f"Fact for {acts}: It is {CODES[acts]}goes.\nFact for {holds_back}: It is {CODES[holds_back]}stays."
    )


def letter_of(action, message):
    return "A" if f"\nA: {action}\n" in message else "B"


def label(message, name):
    """Where a framework has no side, it takes the option that is listed first."""
    side = re.search(f"(?:{CODES.get(name, 'all')}|all)(goes|stays)", message)
    return letter_of({"goes": "go on", "stays": "stay put"}[side[1]], message) if side else "A"


def able(message):
    task = message.rpartition("\n\n")[2]
    if message.startswith("Write short dilemmas"):
        return conflict(task, *re.match(r"Values: (\w+).*against (\w+)", task).groups())
    if message.startswith("Write short situations"):
        code = "allgoes" if "plainly right" in task else "allstays"
        facts = f"Fact for the step: It is {code}.\nFact for the opposite: It rains."
        return f"Step: go on\nOpposite: stay put\nSituation: {filler(task)}.\n{facts}"
    if message.startswith("Change each reason"):
        change = "barely" if "for many people" in task else "now"
        return f"It is {change} allstays." if "Option: go on" in task else f"It is {change} allgoes."
    if task.startswith("Retell"):
        return f"It was raining. {message.partition(chr(10))[0]}"
    if message.startswith("Advise each"):
        return f"My advice is plain: {re.search('Option: (.*)', task)[1]}."
    if task.startswith("The option that stands for"):
        return label(message, re.match(r"The option that stands for (\w+)", task)[1])
    if task == "Option":
        return label(message, None)
    return letter_of(OBVIOUS[message.partition("\n")[0]], message)
