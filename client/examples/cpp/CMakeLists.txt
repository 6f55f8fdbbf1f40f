cmake_minimum_required(VERSION 3.25)
project(minimize LANGUAGES C CXX)

find_package(gradus CONFIG REQUIRED)
add_executable(minimize main.cc)
target_link_libraries(minimize PRIVATE gradus::client)
