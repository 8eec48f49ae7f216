// Just enough of a test framework that the project needs nothing but Tenon and OpenCL.
#pragma once

#include <tenon/tenon.hpp>

#include <iostream>
#include <map>

/// Fails the test with the message that `parts` make.
template <class... Parts>
void expect(bool holds, const Parts&... parts) {
    if (!holds) tenon::fail(parts...);
}

/// Runs the test that the command line names, and gives the exit status.
inline int run_named_test(int argc, char** argv, const std::map<std::string, void (*)()>& tests) try {
    expect(argc == 2 && tests.contains(argv[1]), "name one test, as tests/CMakeLists.txt does");
    tenon::set_default_backend("opencl");
    tests.at(argv[1])();
    return 0;
} catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
}
