//! Choosing a decimal for numbers whose column declares none that fits.

use crate::model::{LogicalType, MAX_DECIMAL_DIGITS, NARROW_DECIMAL_DIGITS};

/// The most digits that a column's values have on each side of the point.
#[derive(Debug, Clone, Copy)]
pub struct Digits {
    pub whole: u32,
    pub fraction: u32,
}

/// A decimal that holds such values and is no narrower than `previous`, if there is one.
pub fn fit_decimal(digits: Digits, previous: Option<&LogicalType>) -> Option<LogicalType> {
    let (scale, may_be_narrow) = match previous {
        // A longer fraction in the same precision would take room from the whole part.
        Some(&LogicalType::Decimal { precision, scale }) => {
            (digits.fraction.max(scale.into()), precision <= NARROW_DECIMAL_DIGITS && digits.fraction <= scale.into())
        }
        _ => (digits.fraction, true),
    };
    let precision = [NARROW_DECIMAL_DIGITS, MAX_DECIMAL_DIGITS]
        .into_iter()
        .skip(usize::from(!may_be_narrow))
        .find(|&precision| digits.whole + scale <= precision.into())?;
    Some(LogicalType::Decimal { precision, scale: scale as u8 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_only_widen() {
        let fit = |whole, fraction, previous: Option<&str>| {
            let previous = previous.map(|name| name.parse().unwrap());
            fit_decimal(Digits { whole, fraction }, previous.as_ref()).map(|ty| ty.to_string())
        };
        assert_eq!(fit(16, 2, None).unwrap(), "decimal(18,2)");
        assert_eq!(fit(16, 3, None).unwrap(), "decimal(38,3)");
        assert_eq!(fit(1, 0, Some("decimal(18,2)")).unwrap(), "decimal(18,2)");
        assert_eq!(fit(1, 3, Some("decimal(18,2)")).unwrap(), "decimal(38,3)");
        assert_eq!(fit(37, 0, Some("decimal(18,2)")), None);
    }
}
