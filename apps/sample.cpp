#include "cli/programs.hpp"

int main(int argc, char** argv) { return weft::sample_main(argc, argv); }
