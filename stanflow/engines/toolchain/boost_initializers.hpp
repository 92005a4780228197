// Boost.Math calls some special functions as a program starts, only to set up their static tables
// before there are threads. C++11 does that safely at first use. Left as they are, those calls
// compile the functions into every program, which takes a quarter of a small one's build.

namespace boost::math::detail {

struct no_initializer {
  static void force_instantiate() {}
};

template <class T> struct bessel_j1_initializer;
template <class T, class Tag> struct bessel_k0_initializer;
template <class T, class Tag> struct bessel_k1_initializer;
template <class T, class Policy> struct igamma_initializer;
template <class T, class Policy> struct lgamma_initializer;
template <class T, class Policy, class Tag> struct expm1_initializer;
template <class T, class Policy, class Tag> struct owens_t_initializer;

template <> struct bessel_j1_initializer<long double> : no_initializer {};
template <class Tag> struct bessel_k0_initializer<long double, Tag> : no_initializer {};
template <class Tag> struct bessel_k1_initializer<long double, Tag> : no_initializer {};
template <class P> struct igamma_initializer<double, P> : no_initializer {};
template <class P> struct igamma_initializer<long double, P> : no_initializer {};
template <class P> struct lgamma_initializer<double, P> : no_initializer {};
template <class P> struct lgamma_initializer<long double, P> : no_initializer {};
template <class P, class Tag> struct expm1_initializer<double, P, Tag> : no_initializer {};
template <class P, class Tag> struct expm1_initializer<long double, P, Tag> : no_initializer {};
template <class P, class Tag> struct owens_t_initializer<double, P, Tag> : no_initializer {};

}  // namespace boost::math::detail
