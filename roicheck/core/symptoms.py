"""A message that carries its symptom, so that failures are grouped without reading any text."""

from typing import Self


class Message(str):
    """A message about one failure. Its `symptom` has words that fit every case that fails alike."""

    symptom: str

    def __new__(cls, text: str, symptom: str = "") -> Self:
        message = super().__new__(cls, text)
        message.symptom = symptom
        return message


def detailed(symptom: str, details: str) -> Message:
    """The message "symptom: details", which is empty if there are no details to tell."""
    return Message(details and f"{symptom}: {details}", symptom)


def symptom_of(told: str | BaseException, otherwise: str = "") -> str:
    """The symptom of a message, or of the message of an exception."""
    message = next(iter(told.args), "") if isinstance(told, BaseException) else told
    return message.symptom if isinstance(message, Message) else otherwise
