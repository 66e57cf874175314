"""One module for each value of `emulator=`; `emulators.protocol` says what it must hold."""
