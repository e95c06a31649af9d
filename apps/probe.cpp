#include "cli/programs.hpp"

int main(int argc, char** argv) { return weft::probe_main(argc, argv); }
