"""The reference semantics: what a program does, run one statement at a time. It uses nothing but the IR."""
