# stanflow writes this file, and writes it again if it is changed.
# Paths are relative, because make cannot take one with a space in it.
CONDA = ../..
TRIPLE := $(shell uname -m)-conda-linux-gnu
CXX = $(CONDA)/bin/clang++ --no-default-config --gcc-toolchain=$(CONDA) --sysroot=$(CONDA)/$(TRIPLE)/sysroot --target=$(TRIPLE)
CXX_TYPE = clang
O = 2
PRECOMPILED_HEADERS = true
CXXFLAGS += -w -fPIC -ffp-contract=off -pthread -DNDEBUG -fpch-instantiate-templates -Xclang -fno-pch-timestamp
# Templates that a typical program needs are instantiated once, in the precompiled header.
%.hpp.gch: CXXFLAGS += -include make/typical.hpp
LDFLAGS += -pthread -Wl,--gc-sections,--allow-shlib-undefined -s
TBB_INTERFACE_NEW = true
TBB_INC = $(CONDA)/include
TBB_LIB = $(CONDA)/lib
LDFLAGS_TBB = -L $(TBB_LIB) -Wl,--disable-new-dtags -Xlinker -rpath -Xlinker "$$PWD/$(TBB_LIB)"
# No scan of the sources for dependencies: they never change, and each program is built once.
override STAN_TARGETS =
override findfiles =
MAKEFLAGS += --no-builtin-rules
