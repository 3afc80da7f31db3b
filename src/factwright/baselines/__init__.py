"""The editors that TailoredKE's tables hold besides those that locate and then edit."""
