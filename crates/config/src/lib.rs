//! Rule files and live rule sources for tower-sentinel.
